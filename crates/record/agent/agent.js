// Calor has Node load this. It starts the addon beside it, which logs where each function's code is.
"use strict";

/**
 * A worker gets this function as text, so it uses only globals.
 * @param {string} folder
 * @param {() => void} [atEnd]
 * @returns {boolean}
 */
function start(folder, atEnd) {
  // Older versions of V8 tell of code in another layout.
  if (parseInt(process.versions.node, 10) < 16) return false;
  const addon = { exports: /** @type {{ start(logs: string): boolean, stopIfUnwanted(): boolean }} */ ({}) };
  process.dlopen(addon, `${folder}/agent.node`);
  if (!addon.exports.start(`${folder}/logs`)) return false;
  const { clearInterval } = globalThis;
  const timer = setInterval(() => {
    if (!addon.exports.stopIfUnwanted()) return;
    clearInterval(timer);
    if (atEnd) atEnd();
  }, 1000).unref();
  return true;
}

/**
 * V8's list of the code that exists leaves out the code of a loop that was optimised while it ran, which is often
 * the hottest. Turning coverage on and off has all optimised code made again, and so logged. It would also end a
 * coverage run.
 */
const FORGET_OPTIMISED = process.env.NODE_V8_COVERAGE
  ? []
  : ["Profiler.enable", "Profiler.startPreciseCoverage", "Profiler.stopPreciseCoverage", "Profiler.disable"];

/**
 * In a running process, workers are reached through a session with the inspector that needs no port.
 * @returns {boolean}
 */
function attach() {
  const session = new (require("inspector").Session)();
  if (!start(__dirname, () => session.disconnect())) return false;
  const expression = `(${start})(${JSON.stringify(__dirname)})`;
  session.connect();
  for (const method of FORGET_OPTIMISED) session.post(method);
  const calls = [{ method: "Runtime.evaluate", params: { expression, silent: true } }, ...FORGET_OPTIMISED.map((method) => ({ method }))];
  session.on("NodeWorker.attachedToWorker", ({ params: { sessionId } }) => {
    calls.forEach((call, id) => session.post("NodeWorker.sendMessageToWorker", { sessionId, message: JSON.stringify({ id, ...call }) }));
  });
  session.post("NodeWorker.enable", { waitForDebuggerOnStart: false });
  return true;
}

delete require.cache[__filename];
module.exports = { attach };
try {
  if ((process.env.NODE_OPTIONS || "").includes(__dirname)) start(__dirname);
} catch {
  // The program must run as it would have. Calor says that its functions have no names.
}
