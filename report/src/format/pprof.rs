//! Gzipped pprof.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use jiff::Timestamp;
use pilotlight_profile::table::{IndexMap, IndexSet, Strings};
use pilotlight_profile::text::printable;
use pilotlight_profile::{
    Block, Frame, FrameId, FrameKind, Profile, ProfileType, Sample, SampleLabels, StackId, Stacks,
};
use pilotlight_proto::pprof;
use prost::Message;

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let (measured, counted) = (profile.profile_type(), &ProfileType::named("samples"));
    let with_counts = measured.name != counted.name;
    let types = with_counts.then_some(counted).into_iter().chain([measured]).collect();
    let rows = profile.samples().map(|Sample { stack, count, value, labels }| {
        ((stack, labels), with_counts.then_some(count.into()).into_iter().chain([value]).collect())
    });
    let (period, span) = (Some((measured, profile.period())), profile.recorded_span());
    write_rows(profile.stacks(), &Head { types, main: Some(measured), period, span }, rows, out)
}

/// A profile as pprof's message. It has one value for each sample, as Grafana reads only the first.
pub fn pprof_message(profile: &Profile) -> io::Result<pprof::Profile> {
    let measured = profile.profile_type();
    let head = Head {
        types: vec![measured],
        main: Some(measured),
        period: Some((measured, profile.period())),
        span: profile.recorded_span(),
    };
    let mut tables = Tables::default();
    let samples = profile.samples().map(|sample| {
        tables.sample(profile.stacks(), sample.stack, &sample.labels, vec![sample.value])
    });
    let sample = samples.collect::<io::Result<_>>()?;
    tables.finish(&head, pprof::Profile { sample, ..pprof::Profile::default() })
}

pub(super) fn write_slices(block: &Block, main: usize, out: &mut impl Write) -> io::Result<()> {
    let mut rows = IndexMap::<_, Vec<u128>>::default();
    for (column, slice) in block.slices.iter().enumerate() {
        for sample in &slice.samples {
            let row = rows.entry((sample.stack, sample.labels.clone()));
            let row = row.or_insert_with(|| vec![0; block.slices.len()]);
            row[column] = row[column].saturating_add(sample.value);
        }
    }
    let main = block.slices.get(main);
    let periodic = main.into_iter().chain(&block.slices).find(|slice| slice.period > 0);
    let head = Head {
        types: block.slices.iter().map(|slice| &slice.series.profile_type).collect(),
        main: main.map(|slice| &slice.series.profile_type),
        period: periodic.map(|slice| (&slice.series.profile_type, slice.period)),
        span: main.map(|slice| (slice.start, slice.end)),
    };
    write_rows(&block.stacks, &head, rows.into_iter(), out)
}

/// What a file says of all its samples.
struct Head<'a> {
    types: Vec<&'a ProfileType>,
    main: Option<&'a ProfileType>,
    period: Option<(&'a ProfileType, u64)>,
    span: Option<(Timestamp, Timestamp)>,
}

/// A row has a value for each type.
fn write_rows(
    stacks: &Stacks,
    head: &Head<'_>,
    rows: impl Iterator<Item = ((StackId, SampleLabels), Vec<u128>)>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::fast());
    let mut tables = Tables::default();
    // Protobuf messages merge when joined, so the samples need not all be in memory at once.
    let mut part = pprof::Profile::default();
    for ((stack, labels), values) in rows {
        part.sample.push(tables.sample(stacks, stack, &labels, values)?);
        if part.sample.len() == 1024 {
            gzip.write_all(&std::mem::take(&mut part).encode_to_vec())?;
        }
    }
    gzip.write_all(&tables.finish(head, part)?.encode_to_vec())?;
    gzip.finish().map(drop)
}

fn signed(value: u128) -> io::Result<i64> {
    i64::try_from(value).map_err(|_| {
        io::Error::other("a value is too large for pprof's 64 bits (select less, or use json)")
    })
}

/// pprof's interned tables, in which an ID is a position plus one.
#[derive(Default)]
struct Tables {
    strings: Strings,
    /// Module and build ID.
    mappings: IndexSet<(i64, i64)>,
    /// Name, system name, file and first line.
    functions: IndexSet<(i64, i64, i64, u32)>,
    locations: Vec<pprof::Location>,
    location_ids: HashMap<Vec<FrameId>, u64>,
}

impl Tables {
    /// pprof prints names as they are.
    fn string(&mut self, text: &str) -> i64 {
        self.strings.intern(&printable(text)).into()
    }

    fn value_type(&mut self, ProfileType { name, unit }: &ProfileType) -> pprof::ValueType {
        pprof::ValueType { r#type: self.string(name), unit: self.string(unit) }
    }

    fn sample(
        &mut self,
        stacks: &Stacks,
        stack: StackId,
        labels: &SampleLabels,
        values: Vec<u128>,
    ) -> io::Result<pprof::Sample> {
        let frames: Vec<FrameId> = stacks.walk(stack).collect();
        let location_id = frames
            .split_inclusive(|&frame| !stacks.get(frame).inlined)
            .map(|frames| self.location(stacks, frames))
            .collect();
        let label = labels.iter().map(|(key, value)| {
            // pprof takes the size of an allocation only as a number.
            let size = value.parse().ok().filter(|&size| key == "bytes" && size > 0);
            let str = if size.is_some() { 0 } else { self.string(value) };
            pprof::Label { key: self.string(key), str, num: size.unwrap_or(0), num_unit: 0 }
        });
        let label = label.collect();
        let value = values.into_iter().map(signed).collect::<Result<_, _>>()?;
        Ok(pprof::Sample { location_id, value, label })
    }

    /// The location of some inlined frames and the one that holds them, leaf first.
    fn location(&mut self, stacks: &Stacks, frames: &[FrameId]) -> u64 {
        if let Some(&id) = self.location_ids.get(frames) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        let mut location = pprof::Location { id, ..pprof::Location::default() };
        for frame in frames.iter().map(|&frame| stacks.get(frame)) {
            // A location has one mapping for all of its frames, so the mark cannot stay in the module.
            let of_kind = FrameKind::PPROF_MARKS.iter().find(|(kind, _)| *kind == frame.kind);
            let mark = of_kind.map_or("", |(_, mark)| mark);
            let mark = self.string(if frame.is_approximate() { Frame::APPROXIMATE } else { mark });
            let name = self.string(frame.name());
            let function = (name, mark, self.string(frame.file), frame.start_line);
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

    /// Adds all but the samples.
    fn finish(mut self, head: &Head<'_>, mut part: pprof::Profile) -> io::Result<pprof::Profile> {
        part.sample_type = head.types.iter().map(|measured| self.value_type(measured)).collect();
        part.default_sample_type = head.main.map_or(0, |main| self.string(&main.name));
        if let Some((period_type, period)) = head.period {
            part.period_type = Some(self.value_type(period_type));
            part.period = signed(period.into())?;
        }
        if let Some((start, end)) = head.span {
            part.time_nanos = i64::try_from(start.as_nanosecond()).unwrap_or(0);
            part.duration_nanos = i64::try_from(end.duration_since(start).as_nanos()).unwrap_or(0);
        }
        Ok(self.fill(part))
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
        // pprof leaves a name as it is unless it is the system name.
        let function = |((name, system_name, filename, start_line), id)| pprof::Function {
            id,
            name,
            system_name,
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
