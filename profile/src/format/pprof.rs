//! Gzipped pprof.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use pilotlight_proto::pprof;
use prost::Message;

use crate::stacks::Strings;
use crate::text::printable;
use crate::{FrameId, Profile, Sample, Stacks};

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::fast());
    let mut tables = Tables::new(profile.stacks());
    let profile_type = profile.profile_type();
    let measured = tables.value_type(&profile_type.name, &profile_type.unit);
    let with_counts = profile_type.name != "samples";
    // Protobuf messages merge when joined, so the samples need not all be in memory at once.
    let mut part = pprof::Profile::default();
    for sample in profile.samples() {
        part.sample.push(tables.sample(&sample, with_counts)?);
        if part.sample.len() == 1024 {
            gzip.write_all(&std::mem::take(&mut part).encode_to_vec())?;
        }
    }
    part.sample_type.extend(with_counts.then(|| tables.value_type("samples", "count")));
    part.sample_type.push(measured);
    part.default_sample_type = measured.r#type;
    part.period_type = Some(measured);
    part.period = signed(profile.period().into())?;
    if let Some((start, end)) = profile.span() {
        part.time_nanos = i64::try_from(start.as_nanosecond()).unwrap_or(0);
        part.duration_nanos = i64::try_from(end.duration_since(start).as_nanos()).unwrap_or(0);
    }
    gzip.write_all(&tables.fill(part).encode_to_vec())?;
    gzip.finish().map(drop)
}

fn signed(value: u128) -> io::Result<i64> {
    i64::try_from(value).map_err(|_| {
        io::Error::other("a value is too large for pprof's 64 bits (select less, or use json)")
    })
}

/// pprof's interned tables, in which an ID is a position plus one.
struct Tables<'a> {
    stacks: &'a Stacks,
    strings: Strings,
    /// Module and build ID.
    mappings: IndexSet<(i64, i64), RandomState>,
    /// Name, file and first line.
    functions: IndexSet<(i64, i64, u32), RandomState>,
    locations: Vec<pprof::Location>,
    location_ids: HashMap<Vec<FrameId>, u64, RandomState>,
}

impl<'a> Tables<'a> {
    fn new(stacks: &'a Stacks) -> Self {
        Self {
            stacks,
            strings: Strings::default(),
            mappings: IndexSet::default(),
            functions: IndexSet::default(),
            locations: Vec::new(),
            location_ids: HashMap::default(),
        }
    }

    /// pprof prints names as they are.
    fn string(&mut self, text: &str) -> i64 {
        self.strings.intern(&printable(text)).into()
    }

    fn value_type(&mut self, name: &str, unit: &str) -> pprof::ValueType {
        pprof::ValueType { r#type: self.string(name), unit: self.string(unit) }
    }

    fn sample(&mut self, sample: &Sample, with_count: bool) -> io::Result<pprof::Sample> {
        let stacks = self.stacks;
        let frames: Vec<FrameId> = stacks.walk(sample.stack).collect();
        let location_id = frames
            .split_inclusive(|&frame| !stacks.get(frame).inlined)
            .map(|frames| self.location(frames))
            .collect();
        let values = with_count.then_some(sample.count.into()).into_iter().chain([sample.value]);
        let label = sample.labels.get().into_iter().flatten().map(|(key, value)| pprof::Label {
            key: self.string(key),
            str: self.string(value),
            ..pprof::Label::default()
        });
        let label = label.collect();
        Ok(pprof::Sample {
            location_id,
            value: values.map(signed).collect::<Result<_, _>>()?,
            label,
        })
    }

    /// The location of some inlined frames and the one that holds them, leaf first.
    fn location(&mut self, frames: &[FrameId]) -> u64 {
        if let Some(&id) = self.location_ids.get(frames) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        let mut location = pprof::Location { id, ..pprof::Location::default() };
        let stacks = self.stacks;
        for frame in frames.iter().map(|&frame| stacks.get(frame)) {
            let function = (self.string(frame.name()), self.string(frame.file), frame.start_line);
            let function_id = self.functions.insert_full(function).0 as u64 + 1;
            location.line.push(pprof::Line { function_id, line: frame.line.into(), column: 0 });
            let mapping = (self.string(frame.module), self.string(frame.build_id));
            location.mapping_id = self.mappings.insert_full(mapping).0 as u64 + 1;
            location.address = frame.address;
        }
        self.locations.push(location);
        self.location_ids.insert(frames.to_vec(), id);
        id
    }

    fn fill(self, profile: pprof::Profile) -> pprof::Profile {
        // The flags keep pprof from looking for binaries to name the frames again.
        let mapping = |((filename, build_id), id)| pprof::Mapping {
            id,
            memory_limit: u64::MAX,
            filename,
            build_id,
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
            ..pprof::Mapping::default()
        };
        // With no system name, pprof leaves the name as it is.
        let function = |((name, filename, start_line), id)| pprof::Function {
            id,
            name,
            system_name: 0,
            filename,
            start_line: i64::from(start_line),
        };
        pprof::Profile {
            mapping: self.mappings.into_iter().zip(1..).map(mapping).collect(),
            function: self.functions.into_iter().zip(1..).map(function).collect(),
            location: self.locations,
            string_table: [""].into_iter().chain(self.strings.iter()).map(Vec::from).collect(),
            ..profile
        }
    }
}
