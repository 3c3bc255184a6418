//! The pods as the API server last listed them, kept for an agent that starts while it is away.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Pod, Pods};

#[derive(Debug)]
pub(super) struct Remembered {
    path: Option<PathBuf>,
    saved: Pods,
    is_failing: bool,
}

impl Remembered {
    /// A file that cannot be read knows no pod. With no `path`, nothing is kept.
    pub(super) fn load(path: Option<PathBuf>) -> Self {
        let bytes = path.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        let pods: Vec<(String, Pod)> = serde_json::from_slice(&bytes).unwrap_or_default();
        let saved = pods.into_iter().map(|(uid, pod)| (uid, Arc::new(pod))).collect();
        Self { path, saved, is_failing: false }
    }

    pub(super) fn pods(&self) -> Pods {
        self.saved.clone()
    }

    pub(super) async fn save(&mut self, pods: Pods) {
        let Some(path) = self.path.clone().filter(|_| self.is_failing || pods != self.saved) else {
            return;
        };
        let list: Vec<(&String, &Pod)> = pods.iter().map(|(uid, pod)| (uid, &**pod)).collect();
        let bytes = serde_json::to_vec(&list).unwrap_or_default();
        let written = crate::state::replace(path.clone(), bytes).await;
        if let Err(error) = &written {
            // An old list could lack an opt-out. With none, no running pod is assumed to agree.
            let _ = tokio::fs::remove_file(&path).await;
            if !self.is_failing {
                tracing::warn!(
                    "cannot remember the pods in {path:?}: {error} (make room on that disk)"
                );
            }
        }
        self.is_failing = written.is_err();
        self.saved = pods;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An opt-out comes back after a restart. An address does not, as another pod may have it by then.
    #[tokio::test]
    async fn opt_out_outlasts_the_agent() {
        let directory = tempfile::tempdir().unwrap();
        let load = || Remembered::load(Some(directory.path().join("pods.json")));
        let annotations = [("pilotlight.dev/profile".into(), "false".into())].into();
        let pod = Pod { annotations, ip: Some([10, 0, 0, 7].into()), ..Pod::default() };
        load().save([("1".into(), Arc::new(pod))].into()).await;
        let pod = &load().pods()["1"];
        assert_eq!((pod.opts_out(), pod.ip), (true, None));
    }
}
