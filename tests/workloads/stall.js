// As stall.c: `stall.js FAULT SECONDS FILE`. No thread of Node's waits for the network.
const fs = require("node:fs");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const cell = isMainThread ? new Int32Array(new SharedArrayBuffer(4)) : workerData;
const [fault, seconds, begin] = process.argv.slice(2);
const page = Buffer.alloc(1 << 24);
const pause = () => new Promise((resolve) => setTimeout(resolve, 100));
let journal;

function take_lock(millis = 400) {
  Atomics.wait(cell, 0, 0, millis);
}

function save() {
  journal ??= fs.openSync("/journal", "w");
  fs.writeSync(journal, page, 0, page.length, 0);
  fs.fsyncSync(journal);
}

function crunch() {
  let sum = 0;
  for (let turn = 0; turn < 2e8; turn++) sum += turn & 3;
  return sum;
}

/** In seconds. The first field of `schedstat` is the thread's time on a CPU. */
function offCpu() {
  const running = fs.readFileSync("/proc/thread-self/schedstat", "utf8").split(" ")[0];
  return performance.now() / 1e3 - running / 1e9;
}

async function main() {
  if (fault === "deadlock") [1, 2].forEach(() => new Worker(__filename, { workerData: cell }));
  await fs.promises.stat("/");
  console.log("ready");
  while (!fs.existsSync(begin)) await pause();
  const planted = { lock: take_lock, disk: save, throttled: crunch }[fault];
  let waited = 0;
  for (const deadline = Date.now() + 1000 * seconds; planted && Date.now() < deadline; ) {
    const began = offCpu();
    planted();
    waited += offCpu() - began;
    if (planted !== crunch) await pause();
  }
  console.log("waited", waited);
  setInterval(() => {}, 1e6);
}

if (isMainThread) main();
else take_lock(Infinity);
