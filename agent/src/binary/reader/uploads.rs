//! A reader process for a collector, which has debug files but not their programs.

use std::fs::File;
use std::{fmt, io};

use pilotlight_profile::debug_files::{CodeAddress, DebugFileReader, DebugInfo, Symbol};

use super::Reader;
use super::protocol::Request;
use crate::metrics::Metrics;

/// So that one answer stays well under the limit on a message.
const ADDRESSES_IN_A_REQUEST: usize = 256;

/// Reads debug files in a confined process, which may allocate up to `memory_bytes`. That is started
/// when it is first needed, as `pilotlight internal read`, and ends when this is dropped.
pub fn debug_file_reader(memory_bytes: u64) -> Box<dyn DebugFileReader> {
    Box::new(UploadReader(Reader::new(Some(memory_bytes), Metrics::default())))
}

struct UploadReader(Reader);

impl DebugFileReader for UploadReader {
    fn inspect(&mut self, file: &File) -> io::Result<Result<DebugInfo, String>> {
        self.0.ask_once(&Request::Inspect, file)
    }

    fn names(
        &mut self,
        key: u64,
        file: &File,
        with_lines: bool,
        addresses: &[CodeAddress],
    ) -> io::Result<Vec<Vec<Symbol>>> {
        let mut names = Vec::with_capacity(addresses.len());
        for some in addresses.chunks(ADDRESSES_IN_A_REQUEST) {
            let request = Request::Addresses { key, with_lines, addresses: some.to_vec() };
            let found: Vec<_> = self.0.ask_once(&request, file)?.map_err(io::Error::other)?;
            if found.len() != some.len() {
                return Err(io::Error::other("the reader sent a wrong number of names"));
            }
            names.extend(found);
        }
        Ok(names)
    }
}

impl fmt::Debug for UploadReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UploadReader").finish_non_exhaustive()
    }
}
