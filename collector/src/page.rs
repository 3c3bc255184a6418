//! The web page. A release build holds it, and any other reads it from `ui/dist` as it runs.

use std::sync::LazyLock;

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use pilotlight_report::Page;

const NOT_BUILT: &str = "the page is not built (run `npm ci && npm run build` in collector/ui)";

/// What goes around an HTML report: the page's own flame graph. Set its `title` and `notes` for a report that has them.
pub static REPORT_PAGE: LazyLock<Page<'static>> = LazyLock::new(|| {
    let text =
        |name| Some(&*String::from_utf8_lossy(&ReportFiles::get(name)?.data).into_owned().leak());
    let script =
        text("report.js").unwrap_or_else(|| format!("document.write({NOT_BUILT:?})").leak());
    Page { script, style: text("report.css").unwrap_or_default(), ..Page::default() }
});

#[derive(rust_embed::Embed)]
#[folder = "$PILOTLIGHT_PAGE/page"]
#[allow_missing = true]
struct Files;

#[derive(rust_embed::Embed)]
#[folder = "$PILOTLIGHT_PAGE/report"]
#[allow_missing = true]
struct ReportFiles;

/// Whether the URL's path is that of one of the page's files.
pub(crate) fn has(path: &str) -> bool {
    Files::iter().any(|file| file == name(path))
}

fn name(path: &str) -> &str {
    match path.trim_start_matches('/') {
        "" => "index.html",
        name => name,
    }
}

pub(crate) async fn file(uri: Uri) -> Result<impl IntoResponse, (StatusCode, &'static str)> {
    let path = name(uri.path());
    let file = Files::get(path).ok_or((StatusCode::NOT_FOUND, NOT_BUILT))?;
    // The names of assets hold a hash of their contents.
    let cache =
        if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
    let media_type = file.metadata.mimetype().to_owned();
    Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, cache.into())], file.data))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing in the bundle would end the element that it is put in.
    #[test]
    fn bundle_can_be_inlined() {
        let bundle = [REPORT_PAGE.script, REPORT_PAGE.style].concat().to_ascii_lowercase();
        assert!(bundle.contains("flame-viewport") && bundle.contains("preact"));
        for markup in ["</script", "</style", "<!--"] {
            assert!(!bundle.contains(markup), "{markup}");
        }
    }
}
