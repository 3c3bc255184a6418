//! How much the agent makes room for, by the size of its node.

const USUAL_FREQUENCY: u32 = 99;
const MEBIBYTE: usize = 1 << 20;

/// The CPUs that would give as many samples at the usual frequency as the node's do at its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity(usize);

impl Capacity {
    pub(crate) fn new(cpus: usize, frequency: u32) -> Self {
        Self(cpus.max(cpus * frequency as usize / USUAL_FREQUENCY as usize))
    }

    /// For the ring buffer: two seconds or more of deep stacks that are all new.
    pub(crate) fn ring_bytes(self) -> usize {
        (self.0 * MEBIBYTE * 3 / 8).clamp(2 * MEBIBYTE, 32 * MEBIBYTE).next_power_of_two()
    }

    /// For the copies of stacks that wait while the tables of a large program are built.
    pub(crate) fn parked_bytes(self) -> usize {
        (self.0 * MEBIBYTE / 2).clamp(32 * MEBIBYTE, 128 * MEBIBYTE)
    }

    /// For the flight recorder: five minutes of CPUs that are all busy, unless there are very many.
    pub(crate) fn recorder_bytes(self) -> usize {
        (self.0 * MEBIBYTE * 3 / 2).clamp(10 * MEBIBYTE, 96 * MEBIBYTE)
    }

    /// For the functions and perf maps of all processes.
    pub(crate) fn function_bytes(self) -> usize {
        self.0.clamp(32, 128) * MEBIBYTE
    }

    /// The distinct frames of all runtimes. Each takes about 150 bytes.
    pub(crate) fn runtime_frames(self) -> usize {
        (self.0 << 12).clamp(1 << 18, 1 << 20)
    }
}
