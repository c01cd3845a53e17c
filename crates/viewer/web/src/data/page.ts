// Generated from crates/viewer/src/data.rs. After a change there, run: UPDATE_PAGE_TYPES=1 cargo test -p calor-viewer

/**
 * A zlib stream, which a browser can inflate by itself, in base64.
 */
export type Packed = string;

export type PageData = {
/**
 * One profile, or those before and after.
 */
profiles: Array<ProfileData>,
/**
 * JSON of `DiffData[]`, with one for each event that the two profiles share.
 */
diffs: Packed | null,
/**
 * Whether `calor view` is there to be asked for listings.
 */
served: boolean, };

export type ProfileData = { title: string,
/**
 * What was run.
 */
facts: Array<Fact>,
/**
 * How complete the profile is.
 */
quality: Array<Fact>, events: Array<EventData>,
/**
 * One for each name of a thread, and each program that it ran. The busiest come first.
 */
threads: Array<ThreadData>,
/**
 * The samples are these series, one after another.
 */
series: Array<SeriesData>, modules: Array<ModuleData>, categories: Array<string>,
/**
 * What people read for each of them.
 */
categoryWords: Array<string>,
/**
 * The categories of a script's own functions. The first names no tier.
 */
scriptCategories: Array<number>,
/**
 * The name of each function, as reports shorten it.
 */
names: Array<string>, hasTimes: boolean, hasStacks: boolean, duration: number,
/**
 * JSON of `Texts`.
 */
texts: Packed, code: CodeColumns, samples: SampleColumns,
/**
 * JSON of a `Listing` for each of the heaviest functions, by its number.
 */
listings: Packed, };

export type Fact = { topic: string, text: string, };

export type Unit = "nanoseconds" | "cycles" | "count" | "bytes";

export type EventData = { name: string, unit: Unit,
/**
 * The recorded events that it is made of. Only wall time has two.
 */
parts: Array<EventPart>,
/**
 * How long a weight of 1 lasts, or 0 if it is no time.
 */
nanoseconds: number, isWait: boolean,
/**
 * Whether a sample begins at its time and lasts for its weight, so that a range cuts it.
 */
isInterval: boolean,
/**
 * Whether the summary opens with it, whichever event is selected.
 */
isLeading: boolean, findings: Array<Finding>, };

export type EventPart = { event: number,
/**
 * What its weights are multiplied by.
 */
scale: number, };

export type Finding = { title: string, evidence: string, advice: string, };

export type ThreadData = { pid: number, tid: number, name: string, process: string, };

/**
 * The samples of one event and thread, in the order of time.
 */
export type SeriesData = { event: number, thread: number, length: number, };

export type ModuleData = { name: string,
/**
 * False for the module of frames that Calor adds.
 */
isCode: boolean,
/**
 * Whether its frame stands at the root of stacks that are cut.
 */
isCut: boolean,
/**
 * Whether its frames stand for weight that no sample saw. They have the names of threads.
 */
isUnsampled: boolean, };

/**
 * Numbers in LEB128.
 */
export type Column = { length: number,
/**
 * Whether each is the difference from the one before, with its sign in the lowest bit.
 */
isDelta: boolean, bytes: Packed, };

/**
 * The tables of functions, frames, locations and stacks.
 */
export type CodeColumns = { functionModule: Column,
/**
 * 1 for the user's own code, as `--own` finds it.
 */
functionIsOwn: Column,
/**
 * The offset in the module's file, or 0 where there is no file.
 */
frameOffset: Column, frameCategory: Column,
/**
 * 1 where that is a runtime's tag, which also holds for what the frame calls.
 */
frameIsTagged: Column,
/**
 * A frame's locations run from its own entry to the next. The last entry is the number of locations.
 */
frameFirstLocation: Column, locationFunction: Column,
/**
 * 0 for none, and otherwise counted from 1.
 */
locationFile: Column, locationLine: Column,
/**
 * Stacks are in depth-first order, and a root has the depth 0.
 */
stackDepth: Column,
/**
 * The signed difference from the last frame that the caller's frame called.
 */
stackFrame: Column, stackCategory: Column, };

export type SampleColumns = { stack: Column, time: Column,
/**
 * The nanoseconds past that time, for the samples of intervals alone. A range cuts those exactly.
 */
fineTime: Column, weight: Column, count: Column,
/**
 * How many outer frames an old recording inferred.
 */
joined: Column, };

export type Texts = {
/**
 * The full name of each function. It is empty where the short name is the whole name.
 */
fullNames: Array<string>,
/**
 * In a comparison, the name by which each function is known on both sides. It is empty where that is its full name.
 */
stableNames: Array<string>, files: Array<string>, markerNames: Array<string>, spans: Array<SpanData>, counters: Array<CounterData>, tracks: TrackData, };

/**
 * What the timeline needs beside samples and markers.
 */
export type TrackData = {
/**
 * A parent comes before its children.
 */
processes: Array<ProcessData>, wakes: Wakes,
/**
 * The modules whose frames say that a waiting thread could have run.
 */
runnableModules: Array<number>, allocatedEvent: number | null, freedEvent: number | null, residentEvent: number | null, };

/**
 * A process, or one of the programs that it ran in turn. Each of those is a child of the one before.
 */
export type ProcessData = { pid: number, parent: number | null, start: number,
/**
 * Until the process ended, whatever it ran later.
 */
length: number, program: string,
/**
 * The command line, shortened for a column.
 */
label: string, command: string, threads: Array<number>, };

/**
 * The waits that another thread is known to have ended, in the order of the samples.
 */
export type Wakes = { samples: Array<number>,
/**
 * The thread that ended each, and its stack at that moment.
 */
threads: Array<number>, stacks: Array<number>, };

export type SpanData = { thread: number, name: number, start: number, length: number,
/**
 * The task of an asynchronous span. It is text, since a script's numbers have only 53 bits.
 */
task: string | null, };

export type CounterData = { thread: number, name: number,
/**
 * Whether its values are the bytes that its process holds.
 */
isMemory: boolean, times: Array<number>, values: Array<number>, };

/**
 * The text of a function. The page works out what each part of it costs.
 */
export type Listing = { files: Array<SourceFile>,
/**
 * Why a file is not among them.
 */
absence: string, bodies: Array<BodyData>,
/**
 * Why there is no machine code.
 */
trouble: string | null, };

export type SourceFile = { path: string,
/**
 * Whether the file is newer than the binary.
 */
isNewer: boolean, lines: Array<SourceLine>,
/**
 * Whether the file goes on after the last of them.
 */
hasMore: boolean, };

export type SourceLine = { number: number, text: string, };

/**
 * One copy of a function's machine code.
 */
export type BodyData = {
/**
 * The function that it was inlined into, or empty.
 */
host: string, instructions: Array<Instruction>, };

export type Instruction = {
/**
 * The offset in the module's file, as a frame's is.
 */
offset: number, length: number, address: string, text: string, file: string | null, line: number,
/**
 * The functions that were inlined here.
 */
inlined: string, };

/**
 * What `calor diff` finds for one event, in its own words.
 */
export type DiffData = { event: string, unit: Unit,
/**
 * A line for each total. The event's own comes first.
 */
headlines: Array<string>, method: string,
/**
 * How many runs each side has, and how much work each of its runs did.
 */
runs: [number, number], work: [number, number], rows: Array<DiffRow>, names: Array<DiffName>,
/**
 * The merged call tree, depth first.
 */
nodes: Array<DiffNode>, };

export type DiffRow = { name: string,
/**
 * Its place in the command's tables.
 */
rank: number, withCallees: boolean, before: number, after: number, margin: number, isSignificant: boolean,
/**
 * The row as the command prints it.
 */
cells: Array<string>, };

export type DiffName = { full: string, short: string, };

export type DiffNode = { name: number, depth: number,
/**
 * Its weight with its callees.
 */
before: number, after: number, };
