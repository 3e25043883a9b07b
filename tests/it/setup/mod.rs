//! Tests for initialization, toolchain detection and hook installation.

mod hook_installation;
mod hook_managers;
mod init;
mod toolchains;
