// Optimised code is freed just after it has run, and other code then takes its addresses.
// Run: node --expose-gc --allow-natives-syntax recompiled.js
const optimise = new Function(
  "f",
  "work",
  `%PrepareFunctionForOptimization(f); f(work, 0); f(work, 0);
   %OptimizeFunctionOnNextCall(f); f(work, 0);`,
);

function work(millis) {
  for (const end = performance.now() + millis; performance.now() < end; );
}
new Function("f", "%NeverOptimizeFunction(f)")(work);

let made = 0;

// A new function, in which `inner` is inlined after so many other calls.
function compile(name, calls = 0) {
  const outer = new Function(`// V8 shares the code of equal sources, so this is number ${made++}.
    function inner(work, millis) { work(millis); }
    %PrepareFunctionForOptimization(inner);
    return function ${name}(work, millis) { ${"work(0);".repeat(calls)} inner(work, millis); };`)();
  optimise(outer, work);
  return outer;
}

// Until the profiler has its tables, and reads new frames at its usual pace.
work(3000);
const kept = [];
for (let round = 0; round < 8; round++) {
  kept.push(compile("neighbour"));
  compile("freed", 20)(work, 15);
  gc();
  gc();
  work(300);
  for (const late of [compile("late"), compile("late")]) {
    kept.push(late);
    late(work, 50);
  }
}
