pub async fn metrics() -> axum::http::StatusCode {
    axum::http::StatusCode::NOT_FOUND
}
