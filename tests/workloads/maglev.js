// Small functions that Maglev inlines: one calls, and two run loops whose work is 75 to 25.
// Run: node --maglev --no-turbofan --allow-natives-syntax maglev.js
function work(rounds) {
  let sum = 0;
  for (let i = 0; i < rounds; i++) sum = (sum * 31 + i) & 0xffff;
  return sum;
}

function called() {
  return work(20000);
}
new Function("f", "%NeverOptimizeFunction(f)")(called);

const passOn = () => called();
const three = () => work(30000);
const one = () => work(10000);
const calls = () => passOn();
const loops = () => three() ^ one();

const optimise = new Function("f", "%OptimizeMaglevOnNextCall(f); f()");
for (const run of [calls, loops]) {
  for (let i = 0; i < 300; i++) run();
  new Function("f", "%PrepareFunctionForOptimization(f)")(run);
  optimise(run);
  for (const end = Date.now() + 4000; Date.now() < end; ) run();
}
