//! The web page, which the build script builds and the binary holds.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use pilotlight_report::Page;

/// What goes around an HTML report: the page's own flame graph. Set its `title` and `notes` for a report that has them.
pub const REPORT_PAGE: Page<'static> = Page {
    title: None,
    notes: &[],
    script: include_str!(concat!(env!("OUT_DIR"), "/report/report.js")),
    style: include_str!(concat!(env!("OUT_DIR"), "/report/report.css")),
};

#[derive(rust_embed::Embed)]
#[folder = "$OUT_DIR/ui"]
struct Files;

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

pub(crate) async fn file(uri: Uri) -> Result<impl IntoResponse, StatusCode> {
    let path = name(uri.path());
    let file = Files::get(path).ok_or(StatusCode::NOT_FOUND)?;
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
