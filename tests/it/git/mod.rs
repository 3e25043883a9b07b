//! Tests for the user's checkout and for repository variants.

mod checkout;
mod repositories;
