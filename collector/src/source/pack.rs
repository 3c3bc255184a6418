//! A pack of git's objects, in memory. Each is found by the hash of what it holds, so a host cannot
//! pass one file off for another.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use gix_hash::{Kind, ObjectId};
use gix_pack::cache::Never;
use gix_pack::data::decode::entry::ResolvedBase;
use gix_pack::data::{File, header};

const MAX_OBJECTS: u32 = 200_000;
/// Of one object, together with what it is a change to.
const MAX_OBJECT_BYTES: usize = 32 << 20;
/// What an entry of the index takes.
const ENTRY_BYTES: usize = 64;

pub(super) struct Pack {
    file: File<Vec<u8>>,
    offsets: HashMap<ObjectId, u64>,
}

impl Pack {
    pub(super) fn index(bytes: Vec<u8>, deadline: Instant) -> Result<Self, String> {
        let file = File::from_data(bytes, PathBuf::new(), Kind::Sha1).map_err(damaged)?;
        let file = file.with_alloc_limit_bytes(Some(MAX_OBJECT_BYTES));
        let too_large = |what: String| {
            format!("the commit is over the limit of {what} (turn on uploadpack.allowFilter there)")
        };
        if file.num_objects() > MAX_OBJECTS {
            return Err(too_large(format!("{MAX_OBJECTS} objects")));
        }
        let mut pack = Self { file, offsets: HashMap::new() };
        let mut offset = header::SIZE as u64;
        let mut buffer = Vec::new();
        for _ in 0..pack.file.num_objects() {
            if Instant::now() > deadline {
                return Err(too_large("time for unpacking".into()));
            }
            let entry = pack.file.entry(offset).map_err(damaged)?;
            if entry.decompressed_size > MAX_OBJECT_BYTES as u64 {
                return Err(too_large(format!("{} MiB in a file", MAX_OBJECT_BYTES >> 20)));
            }
            // Only inflating an entry tells where the next begins.
            buffer.resize(entry.decompressed_size as usize, 0);
            let length = pack.file.decompress_entry(&entry, &mut Default::default(), &mut buffer);
            let next = entry.data_offset + length.map_err(damaged)? as u64;
            let kind = match entry.header.as_kind() {
                Some(kind) => kind,
                None => pack.decode(offset, &mut buffer)?,
            };
            let id = gix_object::compute_hash(Kind::Sha1, kind, &buffer).map_err(damaged)?;
            pack.offsets.insert(id, offset);
            offset = next;
        }
        Ok(pack)
    }

    /// `None` if it does not have the object.
    pub(super) fn get(&self, id: ObjectId) -> Result<Option<Vec<u8>>, String> {
        let Some(&offset) = self.offsets.get(&id) else { return Ok(None) };
        let mut contents = Vec::new();
        self.decode(offset, &mut contents)?;
        Ok(Some(contents))
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.file.data_len() + self.offsets.len() * ENTRY_BYTES
    }

    fn decode(&self, offset: u64, out: &mut Vec<u8>) -> Result<gix_object::Kind, String> {
        let entry = self.file.entry(offset).map_err(damaged)?;
        let base = |id: &gix_hash::oid, _: &mut Vec<u8>| {
            let entry = self.offsets.get(id).map(|&offset| self.file.entry(offset));
            Ok(entry.transpose()?.map(ResolvedBase::InPack))
        };
        let decoded =
            self.file.decode_entry(entry, out, &mut Default::default(), &base, &mut Never);
        Ok(decoded.map_err(damaged)?.kind)
    }
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> String {
    format!("what it sent cannot be read: {cause} (try again)")
}
