//! Limits the size of a tree diff. A few small trees that reference each other can expand to
//! billions of paths, and a pull request can contain such trees.

use std::ops::ControlFlow;

use bstr::BStr;
use gix::diff::tree::{Recorder, Visit, visit};

/// Maximum number of differing files and directories.
const MAX_PATHS: usize = 2_000_000;
/// A path counts as one additional path for each multiple of this length.
const BYTES_PER_PATH_UNIT: usize = 256;

#[derive(Default)]
pub struct BoundedRecorder {
    pub recorder: Recorder,
    path_count: usize,
}

impl BoundedRecorder {
    pub fn is_exceeded(&self) -> bool {
        self.path_count > MAX_PATHS
    }
}

impl Visit for BoundedRecorder {
    fn visit(&mut self, change: visit::Change) -> visit::Action {
        self.path_count += 1 + self.recorder.path().len() / BYTES_PER_PATH_UNIT;
        if self.is_exceeded() { ControlFlow::Break(()) } else { self.recorder.visit(change) }
    }

    fn pop_front_tracked_path_and_set_current(&mut self) {
        self.recorder.pop_front_tracked_path_and_set_current();
    }

    fn push_back_tracked_path_component(&mut self, component: &BStr) {
        self.recorder.push_back_tracked_path_component(component);
    }

    fn push_path_component(&mut self, component: &BStr) {
        self.recorder.push_path_component(component);
    }

    fn pop_path_component(&mut self) {
        self.recorder.pop_path_component();
    }
}
