/**
 * Starts to profile the calling thread. A worker has a profile of its own.
 * @param name The file to write, without `.cpuprofile`. It may have a folder.
 * @throws If this thread is being profiled already, or the folder cannot be written.
 */
export function startJsCpuProfiling(name: string): void;

/**
 * Stops, and writes the file. If that fails, a second call tries again.
 * @returns The file's absolute path.
 * @throws If this thread is not being profiled.
 */
export function stopJsCpuProfiling(): string;
