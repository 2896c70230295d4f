//! The conformance suite: each case runs against both fabrics.

#[path = "../support/nats.rs"]
mod nats;
#[path = "../support/needs.rs"]
mod needs;
mod rig;

/// Makes two tests of each case, which takes the keys of `[fabric]` that select the fabric.
macro_rules! on_both_fabrics {
    ($($case:ident),+ $(,)?) => {
        mod embedded {
            $(#[tokio::test] async fn $case() { super::$case("").await })+
        }
        mod nats {
            $(#[tokio::test] async fn $case() {
                let Some(server) = crate::nats::Nats::single() else { return };
                super::$case(&server.keys()).await
            })+
        }
    };
}

mod groups;
mod log;
mod memory;
mod retention;
