//! Tests for the dashboard.

mod dashboard;
