// mixed.cjs MILLISECONDS: script, addon and garbage, on the main thread and in a worker that starts a little later.
const { Worker, isMainThread, workerData } = require("node:worker_threads");
const addon = require("./addon.node");

function compute() {
  let sum = 0;
  for (let step = 0; step < 1e6; step++) sum = (sum * 31 + step) | 0;
  return sum;
}

function callAddon() {
  addon.work();
}

function litter() {
  const kept = [];
  for (let step = 0; step < 2e4; step++) kept.push({ step });
  return JSON.stringify(kept.slice(0, 2000));
}

function onMainThread() {
  compute();
  callAddon();
  litter();
}

function inWorker() {
  compute();
  callAddon();
}

function repeat(turn, end) {
  turn();
  if (Date.now() < end) setImmediate(repeat, turn, end);
}

if (isMainThread) {
  const length = Number(process.argv[2]);
  new Worker(__filename, { workerData: length }).on("online", () => console.log("ready"));
  repeat(onMainThread, Date.now() + length);
} else {
  repeat(inWorker, Date.now() + workerData);
}
