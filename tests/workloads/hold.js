// See hold.c.
const kept = [];
let turn = -100;

function churn() {
  for (let i = 0; i < 200; i++) globalThis.sink = new Array(512).fill(i);
}

function remember() {
  kept.push(Buffer.alloc(1 << 20, 1));
}

setInterval(() => {
  churn();
  if (turn >= 0 && turn < Number(process.argv[2])) remember();
  turn++;
}, 20);
