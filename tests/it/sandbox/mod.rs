//! Tests for process confinement.

mod confinement;
