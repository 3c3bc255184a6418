//! Says which clock stamped a file, for the agent that sends it, which may be a later one.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};

/// The kernel draws one at each boot.
pub(super) static BOOT_ID: LazyLock<u128> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    u128::from_str_radix(&text.trim().replace('-', ""), 16).unwrap_or_else(|_| rand::random())
});

/// Stands for an unknown time in a file.
const UNKNOWN: i64 = i64::MIN;

/// An agent's clock. Times are Unix nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(super) boot_id: u128,
    pub(super) boot_time: i64,
    /// The same by the collector's clock, if the agent had reached it.
    pub(super) collector_boot_time: Option<i64>,
}

impl Origin {
    pub(crate) const BYTES: usize = 16 + 8 + 8;

    pub(crate) fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(Self::BYTES);
        bytes.put_u128(self.boot_id);
        bytes.put_i64_le(self.boot_time);
        bytes.put_i64_le(self.collector_boot_time.unwrap_or(UNKNOWN));
        bytes
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == Self::BYTES).then(|| Self {
            boot_id: bytes.get_u128(),
            boot_time: bytes.get_i64_le(),
            collector_boot_time: Some(bytes.get_i64_le()).filter(|&time| time != UNKNOWN),
        })
    }
}
