//! A value in its unit, as people read it.

/// Such as `1.50s` or `3.20MiB`.
pub fn quantity(value: u128, unit: &str) -> String {
    const KIB: u128 = 1024;
    const SECOND: u128 = 1_000_000_000;
    let scales: &[(u128, &str)] = match unit {
        "nanoseconds" => {
            &[(3600 * SECOND, "h"), (SECOND, "s"), (1_000_000, "ms"), (1000, "us"), (1, "ns")]
        }
        "bytes" => {
            &[(KIB << 30, "TiB"), (KIB << 20, "GiB"), (KIB << 10, "MiB"), (KIB, "KiB"), (1, "B")]
        }
        _ => &[],
    };
    // What would round to 1000.00ms is 1.00s.
    let smaller = scales.iter().skip(1).map(|&(scale, _)| scale).chain([0]);
    let fitting =
        scales.iter().zip(smaller).find(|(unit, smaller)| value >= unit.0 - smaller / 200);
    match fitting.map(|(unit, _)| unit) {
        None => value.to_string(),
        Some((1, suffix)) => format!("{value}{suffix}"),
        Some((scale, suffix)) => format!("{:.2}{suffix}", value as f64 / *scale as f64),
    }
}
