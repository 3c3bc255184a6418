//! Says whether the other replicas of a killed container are on the same way.

use pilotlight_profile::text::size;
use pilotlight_proto::v1::Replica;

use crate::working_sets::Point;

/// What a replica grew by. One that fell by half may have been killed too, so its largest rise counts.
pub(super) fn growth(points: &[Point]) -> i64 {
    let rise = |life: &[Point]| Some((life.last()?.bytes - life.first()?.bytes) as i64);
    points
        .chunk_by(|before, after| after.bytes >= before.bytes / 2.0)
        .filter_map(rise)
        .max()
        .unwrap_or(0)
}

/// `replicas` has the largest first. `grown_bytes` is the killed container's growth, if it grew.
pub(super) fn summary(replicas: &[Replica], grown_bytes: Option<u64>, image: &str) -> String {
    let (Some(largest), Some(smallest)) = (replicas.first(), replicas.last()) else {
        return "No other replica was recorded at the time.".into();
    };
    let [most, least] = [largest, smallest].map(|replica| size(replica.working_set_bytes));
    let amounts = if most == least { most } else { format!("{least} to {most}") };
    let mut sentences = vec![match replicas.len() {
        1 => format!("The other replica used {amounts}."),
        count => format!("The {count} other replicas used {amounts}."),
    }];
    let growths = Vec::from_iter(replicas.iter().filter_map(|replica| replica.grown_bytes));
    if let Some(ours) = grown_bytes.filter(|_| !growths.is_empty()) {
        let alike = growths.iter().filter(|&&theirs| theirs as f64 >= ours as f64 / 2.0).count();
        sentences.push(match alike {
            0 if growths.len() == replicas.len() => {
                "None grew half as much, so look at what only this pod was given to do.".into()
            }
            0 => "None that was recorded for as long grew half as much.".into(),
            _ => format!("{alike} grew at least half as much, and may be killed too."),
        });
    }
    let differing = replicas.iter().filter(|replica| replica.image != image).count();
    if differing > 0 && !image.is_empty() {
        sentences.push(format!("{differing} ran another image."));
    }
    sentences.join(" ")
}
