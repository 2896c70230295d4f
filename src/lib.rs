pub mod backoff;
pub mod filter;
pub mod message;
pub mod topic;
