// See drip.c. An array of 26 small numbers takes 256 bytes.
const kept = [];

function churn() {
  for (let i = 0; i < 20; i++) globalThis.sink = new Array(26).fill(i);
}

function remember() {
  kept.push(new Array(26).fill(1));
}

setInterval(() => {
  for (let i = 0; i < 50; i++) {
    churn();
    if (process.argv[2] === "1") remember();
  }
  console.log(String(kept.length * 256));
}, 5);
