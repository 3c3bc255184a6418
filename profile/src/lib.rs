//! The profile model, its block encoding, file formats and reports.
