// Functions that are freed before their names can be read. Run: node --expose-gc evaluated.js
let kept = [];
for (let made = 0, end = Date.now() + 8000; Date.now() < end; made++) {
  new Function(`return function fleeting() {
    let sum = 0;
    for (let i = 0; i < 3e5; i++) sum = (sum * 31 + i + ${made}) | 0;
    return sum;
  }`)()();
  kept.push(Array.from({ length: 50 }, (_, i) => JSON.parse(`"secret${made + i}"`)));
  if (made % 8 === 0) {
    gc();
    kept = kept.slice(-4);
  }
}
