// Each way of running JavaScript, one after another. Run: node --expose-gc cases.js
let sink = 1;

function mix(x) {
  for (let i = 0; i < 2000; i++) x = Math.imul(x ^ (x >>> 7), 0x2e3779b9);
  return x;
}

function small(x) {
  return mix(x) + 1;
}

function batch() {
  for (let i = 0; i < 10; i++) sink = small(sink);
}

function spin(millis) {
  for (const end = Date.now() + millis; Date.now() < end; ) batch();
}

function compiled() {
  spin(400);
}

function inNativeCode(millis) {
  const text = JSON.stringify(Array.from({ length: 1000 }, (_, i) => ({ i })));
  for (const end = Date.now() + millis; Date.now() < end; ) JSON.parse(text);
}

const handlers = {};
handlers.名前 = () => spin(300);

// The function is collected afterwards, and the next mostly gets its memory.
function replaced(name) {
  new Function("spin", `(function ${name}() { spin(600); })()`)(spin);
  gc();
}

function first() {
  replaced("madeFirst");
}

function other() {
  replaced("madeOther");
}

// Until the profiler has the tables of all that the cases run.
spin(3000);
compiled();
inNativeCode(300);
[1].forEach(function calledBack() { spin(300); });
handlers.名前();
first();
other();
setTimeout(function later() { spin(700); }, 1);
