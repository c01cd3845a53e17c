// A main thread and a worker, each busy in a function of its own for half a second.
import { isMainThread, Worker } from "node:worker_threads";
import { gzipSync } from "node:zlib";

function forHalfASecond(work) {
  for (const end = performance.now() + 500; performance.now() < end; ) work();
}

function countPrimes() {
  let count = 0;
  for (let number = 2; number < 50_000; number++) {
    let divisor = 2;
    while (divisor * divisor <= number && number % divisor !== 0) divisor++;
    if (divisor * divisor > number) count++;
  }
  return count;
}

function packRecords() {
  return gzipSync(JSON.stringify(Array.from({ length: 5000 }, (_, id) => ({ id, name: `record ${id}` }))));
}

if (isMainThread) new Worker(new URL(import.meta.url));
forHalfASecond(isMainThread ? packRecords : countPrimes);
