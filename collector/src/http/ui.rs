//! The web page, which the build script builds and the binary holds.

use axum::http::{Method, StatusCode, Uri, header};
use axum::response::IntoResponse;

use super::HttpError;

#[derive(rust_embed::Embed)]
#[folder = "$OUT_DIR/ui"]
struct Files;

pub(crate) async fn file(method: Method, uri: Uri) -> Result<impl IntoResponse, HttpError> {
    let path = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        path => path,
    };
    let found = Files::get(path).filter(|_| matches!(method, Method::GET | Method::HEAD));
    let Some(file) = found else {
        let message = format!("there is no route {method} {}", uri.path());
        return Err(HttpError(StatusCode::NOT_FOUND, message));
    };
    // The names of assets hold a hash of their contents.
    let cache =
        if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
    let media_type = file.metadata.mimetype().to_owned();
    Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, cache.into())], file.data))
}
