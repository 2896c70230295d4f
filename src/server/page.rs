use std::sync::Arc;

pub fn routes() -> axum::Router<Arc<super::Server>> {
    axum::Router::new()
}
