//! Profiles that a language's runtime takes of itself, at the agent's request.

pub(crate) mod jvm;
