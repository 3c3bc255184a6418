//! The repository and the revision that a container's code was built from, as labels.

use pilotlight_profile::origin::{self, DIRTY, REPOSITORY, REVISION};

use super::sources::Record;
use crate::binary::elf::go_build::GoBuild;

/// What a container's image and its program say.
#[derive(Debug, Default)]
pub(super) struct Origin {
    image_repository: Option<String>,
    image_revision: Option<String>,
    pub(super) go_build: Option<GoBuild>,
}

impl Origin {
    pub(super) fn of(container: &Record) -> Self {
        let label = |name: &str| container.label(&format!("org.opencontainers.image.{name}"));
        Self {
            image_repository: label("source").and_then(origin::repository),
            image_revision: label("revision").and_then(origin::revision),
            go_build: None,
        }
    }

    /// A program's word goes before its image's, whose labels may be those of a base image.
    pub(super) fn labels(&self) -> impl Iterator<Item = (String, String)> {
        let image_repository = self.image_repository.as_ref();
        let (repository, revision) = match &self.go_build {
            None => (image_repository, self.image_revision.as_ref()),
            Some(GoBuild { repository, revision }) => {
                let agrees = |own: &String| revision.starts_with(own.trim_end_matches(DIRTY));
                let repository = match self.image_revision.as_ref().map(agrees) {
                    // A module's path may be only an alias of the repository.
                    Some(true) => image_repository.or(repository.as_ref()),
                    Some(false) => repository.as_ref(),
                    None => repository.as_ref().or(image_repository),
                };
                (repository, Some(revision))
            }
        };
        let labels = [(REPOSITORY, repository), (REVISION, revision)].into_iter();
        labels.filter_map(|(name, value)| Some((name.to_owned(), value?.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An image's repository counts beside a Go program only if both name the same commit.
    #[test]
    fn program_goes_before_an_inherited_label() {
        let labels = [("source", "https://ci:s3cret@git.io/base"), ("revision", "1111111")]
            .map(|(name, value)| (format!("org.opencontainers.image.{name}"), value.to_owned()));
        let mut origin = Origin::of(&Record { labels: labels.into(), ..Record::default() });
        let values = |origin: &Origin| Vec::from_iter(origin.labels().map(|(_, value)| value));
        assert_eq!(values(&origin), ["https://git.io/base", "1111111"]);
        for (revision, expected) in
            [("22222222", "https://go.io/shop"), ("11111112", "https://git.io/base")]
        {
            let repository = Some("https://go.io/shop".into());
            origin.go_build = Some(GoBuild { repository, revision: revision.into() });
            assert_eq!(values(&origin), [expected, revision]);
        }
    }
}
