//! The names of a capture's files. Each is one safe path component, and no two are the same.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use pilotlight_proto::go::{self, GoEvent};
use pilotlight_proto::v1::{Capture, CaptureTarget};
use pilotlight_report::title;
use strum::{EnumString, VariantNames};

/// Stands for the pod, the container and so on in the merged file's name.
pub(crate) const MERGED: &str = "merged";
/// The longest value of a field. The event and the time then still fit after any pod's name.
const MAX_VALUE_BYTES: usize = 100;
/// File systems take 255. The rest is for a number and an extension.
const MAX_STEM_BYTES: usize = 230;
/// The longest instance or program in a Go capture's name, which then still fits with its tag.
const MAX_NAME_BYTES: usize = 68;
const MAX_TAG_BYTES: usize = 40;
const MAX_EXTENSION_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
enum Field {
    Namespace,
    Pod,
    Container,
    Node,
    Event,
    Timestamp,
    Id,
}

/// The value of `--name`: pairs of text and the field that follows it.
#[derive(Clone, Debug)]
pub(crate) struct Template(Vec<(String, Option<Field>)>);

impl Template {
    /// Whether a target's file gets another name than the merged one.
    pub(crate) fn names_target(&self) -> bool {
        let mut fields = self.0.iter().filter_map(|(_, field)| *field);
        fields.any(|field| !matches!(field, Field::Event | Field::Timestamp | Field::Id))
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rest = text.trim().trim_end_matches(".{ext}");
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (literal, after) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
            if literal.contains(['/', '\\']) {
                return Err("it names a file, not a path (pass the directory as --out-dir)".into());
            } else if let Some(odd) = literal.chars().find(|&c| !is_safe(c)) {
                return Err(format!("it has {odd:?} (use letters, digits, {{fields}} and . _ -)"));
            }
            let (field, after) = after.split_at(after.find('}').map_or(after.len(), |end| end + 1));
            let field = (!field.is_empty()).then(|| parse_field(field)).transpose()?;
            parts.push((literal.into(), field));
            rest = after;
        }
        if parts.is_empty() { Err("it is empty (try {container})".into()) } else { Ok(Self(parts)) }
    }
}

/// Reads a field with its braces.
fn parse_field(text: &str) -> Result<Field, String> {
    let name = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
    name.trim().parse().map_err(|_| {
        let known = Field::VARIANTS.join("}, {");
        format!("{text:?} is not a field (choose from {{{known}}})")
    })
}

/// What a file holds.
#[derive(Clone, Debug)]
pub(crate) struct Subject<'a> {
    /// `None` for all of them, merged.
    pub(crate) target: Option<&'a CaptureTarget>,
    pub(crate) event: String,
    /// Which of a heap profile's types is drawn.
    pub(crate) sample_type: Option<&'static str>,
    pub(crate) extension: &'a str,
}

/// A name for each subject, and whether any had to be added to.
pub(crate) fn assign(
    template: Option<&Template>,
    tag: Option<&str>,
    capture: &Capture,
    subjects: &[Subject<'_>],
) -> (Vec<String>, bool) {
    let mut containers = HashMap::<_, usize>::new();
    for target in capture.targets.iter().filter(|target| !target.pod.is_empty()) {
        *containers.entry((&target.namespace, &target.pod)).or_default() += 1;
    }
    let stem = |subject: &Subject<'_>| {
        let value = |field| value(field, capture, subject);
        if let Some(Template(parts)) = template {
            let part = |(text, field): &(String, Option<Field>)| {
                text.clone() + &field.map(value).unwrap_or_default()
            };
            return parts.iter().map(part).collect();
        }
        if go::is_go(capture) {
            return go_stem(capture, subject);
        }
        let siblings =
            subject.target.and_then(|target| containers.get(&(&target.namespace, &target.pod)));
        let container = (siblings > Some(&1)).then_some(Field::Container);
        let fields = [Some(Field::Pod), container, Some(Field::Event), Some(Field::Timestamp)];
        Vec::from_iter(fields.into_iter().flatten().map(value)).join("_")
    };
    let with_ends = |subject: &Subject<'_>| {
        let ends = subject.sample_type.into_iter().chain(tag);
        ends.fold(stem(subject), |stem: String, end| format!("{stem}_{end}"))
    };
    let mut stems: Vec<String> = subjects.iter().map(with_ends).collect();
    let mut changed = false;

    for field in [Field::Pod, Field::Container, Field::Namespace, Field::Node, Field::Event] {
        // Some file systems ignore letter case.
        let mut alike = HashMap::<_, Vec<_>>::new();
        for (index, subject) in subjects.iter().enumerate() {
            let name = file_name(&stems[index], "", subject).to_lowercase();
            alike.entry(name).or_default().push((index, value(field, capture, subject)));
        }
        let differ = |group: &Vec<(_, String)>| group.iter().any(|(_, value)| *value != group[0].1);
        for (index, value) in alike.into_values().filter(differ).flatten() {
            stems[index] += &format!("_{value}");
            changed = true;
        }
    }

    let mut taken = HashSet::new();
    let names = stems.iter().zip(subjects).map(|(stem, subject)| {
        let mut name = file_name(stem, "", subject);
        let mut number = 1;
        while !taken.insert(name.to_lowercase()) {
            number += 1;
            changed = true;
            name = file_name(stem, &format!("_{number}"), subject);
        }
        name
    });
    (names.collect(), changed)
}

/// `INSTANCE_COMPONENT_CPUProfile_TIMESTAMP`, after Kubernetes' own scale tests.
fn go_stem(capture: &Capture, subject: &Subject<'_>) -> String {
    let kind = match GoEvent::named(&subject.event) {
        Ok(GoEvent::Cpu) => "CPUProfile",
        Ok(GoEvent::Heap) => "MemoryProfile",
        Ok(GoEvent::Mutex) => "MutexProfile",
        Ok(GoEvent::Block) => "BlockProfile",
        Ok(GoEvent::Goroutine) => "GoroutineProfile",
        _ => &subject.event,
    };
    let instance = subject.target.map_or(MERGED, title::instance);
    let program = subject.target.or(capture.targets.first()).map_or("", |target| &target.container);
    let [instance, program] = [instance, program].map(|name| component(name, MAX_NAME_BYTES));
    format!("{instance}_{program}_{kind}_{}", title::timestamp(capture))
}

/// The value of `--tag`.
pub(crate) fn tag(text: &str) -> Result<String, String> {
    let is_tag = |tag: &&str| (1..=MAX_TAG_BYTES).contains(&tag.len()) && tag.chars().all(is_safe);
    let tag = Some(text.trim()).filter(is_tag).map(str::to_owned);
    tag.ok_or_else(|| format!("write up to {MAX_TAG_BYTES} letters, digits and . _ -"))
}

fn value(field: Field, capture: &Capture, subject: &Subject<'_>) -> String {
    let text: &str = match (field, subject.target) {
        (Field::Event, _) => &subject.event,
        (Field::Timestamp, _) => &title::timestamp(capture),
        (Field::Id, _) => &capture.id,
        (_, None) => MERGED,
        (Field::Namespace, Some(target)) => &target.namespace,
        (Field::Node, Some(target)) => &target.node,
        (Field::Pod, Some(target)) if !target.pod.is_empty() => &target.pod,
        (Field::Pod | Field::Container, Some(target)) => &target.container,
    };
    component(text, MAX_VALUE_BYTES)
}

fn file_name(stem: &str, number: &str, subject: &Subject<'_>) -> String {
    let extension = component(subject.extension, MAX_EXTENSION_BYTES);
    format!("{}{number}.{extension}", component(stem, MAX_STEM_BYTES))
}

/// The directory for a container's files, at the place that they are uploaded to.
pub(crate) fn directory(container: &str) -> String {
    component(container, MAX_STEM_BYTES)
}

/// Text as a part of a path or URL: never empty, hidden, `..` or like a flag.
fn component(text: &str, max_bytes: usize) -> String {
    let fits = |index, c| is_safe(c) && (index > 0 || !".-".contains(c));
    let safe = text.char_indices().map(|(index, c)| if fits(index, c) { c } else { '_' });
    let mut safe: String = safe.collect();
    safe.truncate(safe.floor_char_boundary(max_bytes));
    if safe.is_empty() { "_".into() } else { safe }
}

fn is_safe(c: char) -> bool {
    c.is_alphanumeric() || "._-".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The SVG files of targets given as `[namespace, pod, container]`, and then the merged one.
    fn names(template: Option<&str>, targets: &[[&str; 3]], events: &[&str]) -> Vec<String> {
        let targets = targets.iter().map(|target| {
            let [namespace, pod, container] = target.map(String::from);
            CaptureTarget { namespace, pod, container, ..CaptureTarget::default() }
        });
        let capture = Capture {
            targets: targets.collect(),
            created_unix_nanos: 1_700_000_000_000_000_000,
            ..Capture::default()
        };
        let subjects = capture.targets.iter().map(Some).chain([None]).flat_map(|target| {
            events.iter().map(move |&it| Subject {
                target,
                event: it.into(),
                sample_type: None,
                extension: "svg",
            })
        });
        let template = template.map(|text| text.parse().unwrap());
        assign(template.as_ref(), None, &capture, &Vec::from_iter(subjects)).0
    }

    /// A container is named only where its pod has several, or where there is no pod.
    #[test]
    fn default_names_are_pod_event_and_time() {
        let targets = [["a", "web", "app"], ["a", "db", "x"], ["a", "db", "y"], ["", "", "bare"]];
        let expected = ["web", "db_x", "db_y", "bare", "merged"];
        let expected = expected.map(|stem| format!("{stem}_cpu_2023-11-14_22-13-20.svg"));
        assert_eq!(names(None, &targets, &["cpu"]), expected);
    }

    /// Files that a template gives one name are told apart by what differs, or else by a number.
    #[test]
    fn no_two_files_share_a_name() {
        let named = |targets, events| names(Some("{container}"), targets, events).join(" ");
        assert_eq!(named(&[["a", "web", "app"]], &["cpu"]), "app.svg merged.svg");
        assert_eq!(
            named(&[["a", "p", "app"], ["a", "q", "app"], ["b", "q", "app"]], &["cpu"]),
            "app_p.svg app_q_a.svg app_q_b.svg merged.svg"
        );
        assert_eq!(
            named(&[["a", "p", "app"]], &["cpu", "wall"]),
            "app_cpu.svg app_wall.svg merged_cpu.svg merged_wall.svg"
        );
        assert_eq!(
            named(&[["a", "p", "x/"], ["a", "p", "x?"], ["a", "p", "Merged"]], &["cpu"]),
            "x_.svg x__2.svg Merged_p.svg merged_merged.svg"
        );
    }

    /// No name from a cluster leaves the directory, hides its file or is too long for it.
    #[test]
    fn names_stay_in_the_directory() {
        let targets = [["", "../../etc/x", ""], ["", "-rf\n", ""], ["", "", ""]];
        let expected = ["_._.._etc_x.svg", "_rf_.svg", "_.svg", "merged.svg"];
        assert_eq!(names(Some("{pod}"), &targets, &["cpu"]), expected);
        assert_eq!(directory(".."), "_.");
        let long = "é".repeat(300);
        let found =
            names(Some("{pod}{pod}{pod}"), &[["a", &long, "c"], ["b", &long, "c"]], &["cpu"]);
        assert!(found[0] != found[1] && found.iter().all(|name| name.len() <= 255), "{found:?}");
    }

    /// A template that cannot work is refused, with the reason.
    #[test]
    fn bad_templates_are_refused() {
        for (text, reason) in [
            ("../{pod}", "--out-dir"),
            ("{pods}", "\"{pods}\" is not a field"),
            ("a{pod", "\"{pod\" is not a field"),
            ("a}", "'}'"),
            (" ", "empty"),
        ] {
            assert!(text.parse::<Template>().unwrap_err().contains(reason), "{text}");
        }
        assert_eq!(names(Some(" x-{ Event }.{ext}"), &[], &["cpu"]), ["x-cpu.svg"]);
    }
}
