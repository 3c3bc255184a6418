// Most of `price` is on the line that is marked.
let sum = 0;

function roundUp(n) {
  for (let i = 0; i < n; i++) sum = (sum * 7 + i) & 0xffff;
}

function price(n) {
  for (let i = 0; i < n; i++) sum = (sum * 3 + i) & 0xffff;
  for (let i = 0; i < 8 * n; i++) sum = (sum * 5 + i) & 0xffff; // HOT <b>
  roundUp(n);
}

function main() {
  for (;;) price(20000);
}

main();
