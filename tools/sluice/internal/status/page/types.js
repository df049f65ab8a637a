// What the server sends: the twins of the Go types of the same names.

/**
 * @typedef {object} Report
 * @property {string} host
 * @property {string} addr
 * @property {string} version
 * @property {number} started in Unix milliseconds
 * @property {number} now
 * @property {string[]} notReady
 * @property {Point} current
 * @property {Point[]} points
 * @property {number} connections
 * @property {number} refused
 * @property {ErrorKind[]} errors
 * @property {ServiceReport} [service]
 * @property {TrackerReport} [tracker]
 */

/**
 * @typedef {object} ServiceReport
 * @property {Ranking} apps
 * @property {Ranking} clients
 * @property {SendPath[]} paths
 * @property {Disk[]} disks
 * @property {Cache} cache
 * @property {number} queuedBytes
 * @property {number} [executors]
 */

/** @typedef {{shuffles: number, outputs: number, waiting: number, bytes: number, maxBytes: number, nodes: NodeList}} TrackerReport */
/** @typedef {{shown: NodeRow[], up: number, total: number}} NodeList */
/** @typedef {{name: string, state: "up" | "full" | "failing" | "silent", free: number, total: number, heard: number}} NodeRow */
/** @typedef {{at: number, bytes: number, zeroCopy: number, blocks: number, median?: number, p99?: number, lookups: number, adds: number}} Point */
/** @typedef {{top: User[], more: number}} Ranking */
/** @typedef {{name: string, rate: number, blockRate: number, bytes: number}} User */
/** @typedef {{protocol: string, path: string, zeroCopy: boolean, blocks: number, bytes: number}} SendPath */
/** @typedef {{part: string, kind: string, text: string, count: number, rate: number}} ErrorKind */
/** @typedef {{indexes: number, bytes: number, maxBytes: number, files: number, maxFiles: number, loadRate: number, reopenRate: number}} Cache */

/**
 * @typedef {object} Disk
 * @property {string} dir
 * @property {"ok" | "read-only" | "full" | "stuck" | "failing"} state
 * @property {string} [problem]
 * @property {number} free
 * @property {number} total 0 if unknown
 * @property {number} queued
 * @property {number} taskRate
 */

/** @typedef {{shown: ShuffleRow[], matches: number, total: number}} ShuffleList */

/**
 * @typedef {object} ShuffleRow
 * @property {string} app
 * @property {number} shuffle
 * @property {number} maps
 * @property {number} done
 * @property {number} partitions
 * @property {number} bytes
 * @property {boolean} coarse
 * @property {number} age in seconds
 * @property {Picture} [picture]
 */

/**
 * @typedef {object} Picture
 * @property {number} width partitions in each bar
 * @property {number[]} peaks
 * @property {number[]} means
 * @property {number[]} hot the bars that hold a skewed partition
 * @property {number} largest a partition
 * @property {number} largestBytes
 * @property {number} median
 * @property {number} empty
 * @property {number} ratio
 */

export {};
