//! Captures of what has already happened.
