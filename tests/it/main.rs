//! Integration tests that run the orch binary on real git repositories. Only the model is scripted.

mod cli;
mod docs;
mod engine;
mod git;
mod knowledge;
mod policy;
mod sandbox;
mod setup;
mod stored;
mod support;
mod web;
