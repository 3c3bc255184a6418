//! The web page, which the build script builds and the binary holds.

use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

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
