//! Finishes a walk on a copy of the stack, with the same step as the kernel's.

use std::rc::Rc;
use std::sync::Arc;

use pilotlight_agent_ebpf::maps::{FileId, Mapping};
use pilotlight_agent_ebpf::record::{LEAF_COPY_BYTES, MAX_USER_FRAMES, RawFrame};
use pilotlight_agent_ebpf::unwind::{Arch, Base, End, Rule, step};

use super::Tables;
use super::address_space::{AddressSpace, Identity, MappedFile, Region};
use crate::runtimes::Binary;
use crate::stack::{Call, Record};

/// Why a walk cannot go on for now. It keeps its progress in the record.
#[derive(Debug)]
pub(super) enum Need {
    /// The address is in no known mapping.
    Listing,
    File(Rc<MappedFile>),
    Table(FileId),
}

/// Walks `record` to its end, in the address space as it was `then` and as it is `now`, and
/// adds the mappings that it passes through to `hit`. That of a stuck thread stays pending at a runtime's
/// code, for `runtimes` to go on with.
pub(super) fn walk(
    record: &mut Record,
    [then, now]: [&AddressSpace; 2],
    tables: &Tables,
    hit: &mut Vec<Mapping>,
) -> Result<End, Need> {
    let header = &mut record.header;
    let native = record.frames.iter().filter(|call| matches!(call, Call::Native(_))).count();
    for _ in native.saturating_sub(header.kernel_frames.into())..MAX_USER_FRAMES {
        let address = header.registers.lookup_address();
        let region = then.find(address).or_else(|| now.find(address)).ok_or(Need::Listing)?;
        if region.since_nanos > header.time_nanos {
            return Ok(End::UnknownCode);
        }
        let mapping = match mapping(region, tables) {
            Ok(mapping) => mapping,
            Err(None) => return Ok(End::UnreadableFile),
            Err(Some(need)) => return Err(need),
        };
        let rule = match mapping.file {
            FileId::ANONYMOUS => look_for_jit(now, tables, hit).map(|()| Rule::FramePointer)?,
            file => tables.table(file).ok_or(Need::Table(file))?.rule(mapping.offset_of(address)),
        };
        if !hit.contains(&mapping) {
            hit.push(mapping);
        }
        let runtime = || tables.table(mapping.file)?.runtime.as_ref();
        let is_runtimes = |binary: &Arc<Binary>| binary.walks(&mapping, address);
        if let Some(asleep) = &mut record.asleep
            && (mapping.file == FileId::ANONYMOUS || runtime().is_some_and(is_runtimes))
        {
            let anonymous = now.anonymous().map(|region| region.start..region.end);
            let bundled = hit.iter().filter(|it| it.file == FileId::ANONYMOUS);
            asleep.generated = anonymous.chain(bundled.map(|it| it.start..it.end)).collect();
            return Ok(End::Pending);
        }
        let frame = RawFrame::user(&mapping, header.registers.frame_address(rule.pack()));
        record.frames.push(Call::Native(frame));
        let read = |address: u64| {
            let (leaf, root) = record.copy.split_at(record.copy.len().min(LEAF_COPY_BYTES / 8));
            let word = |part: &[u64], start: u64| {
                let offset = address.checked_sub(start).filter(|offset| offset % 8 == 0)?;
                part.get((offset / 8) as usize).copied()
            };
            word(leaf, header.leaf_address).or_else(|| word(root, header.root_address))
        };
        let general = |register: Base| register.value_in(&header.general);
        match step(Arch::HOST, rule, &header.registers, general, read) {
            Ok(caller) => header.registers = caller,
            // The rest of the stack is not in the copy. The kernel will reach it from now on.
            Err(End::BadStack | End::Goroutine) => return Ok(End::NotReady),
            Err(end) => return Ok(end),
        }
    }
    Ok(End::TooDeep)
}

/// Adds to `hit` the file that may have made a process's anonymous code.
fn look_for_jit(space: &AddressSpace, tables: &Tables, hit: &mut Vec<Mapping>) -> Result<(), Need> {
    let found = space.files().find(|(_, file)| Binary::is_worth_a_look(&file.mapping.range.path));
    match found.map(|(region, _)| mapping(region, tables)) {
        Some(Ok(mapping)) if !hit.contains(&mapping) => {
            tables.table(mapping.file).ok_or(Need::Table(mapping.file))?;
            hit.push(mapping);
        }
        Some(Err(Some(need))) => return Err(need),
        _ => {}
    }
    Ok(())
}

/// A region as the kernel takes it. The error is `None` if its file cannot be read.
pub(super) fn mapping(region: &Region, tables: &Tables) -> Result<Mapping, Option<Need>> {
    let Region { start, end, .. } = *region;
    let anonymous = Mapping { start, end, file_offset: 0, file: FileId::ANONYMOUS };
    let Some(mapped) = &region.file else { return Ok(anonymous) };
    match (mapped.identity.get(), region.file_offset()) {
        (Identity::Unreadable, _) | (_, None) => Err(None),
        (Identity::Known(file, _), Some(file_offset)) if tables.knows(file) => {
            let runtime = tables.table(file).and_then(|table| table.runtime.as_ref());
            let is_bundled = runtime.is_some_and(|binary| binary.bundles(file_offset));
            Ok(if is_bundled { anonymous } else { Mapping { start, end, file_offset, file } })
        }
        _ => Err(Some(Need::File(Rc::clone(mapped)))),
    }
}
