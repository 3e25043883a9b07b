//! The error type of request handlers.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};

use crate::util::text::HintedError;

pub type HtmlPage = Html<String>;
pub type HttpResult<T = HtmlPage> = Result<T, HttpError>;

#[derive(Clone)]
pub struct HttpError {
    pub status: StatusCode,
    pub message: String,
}

impl HttpError {
    pub fn not_found(message: impl ToString) -> Self {
        Self { status: StatusCode::NOT_FOUND, message: message.to_string() }
    }

    /// Creates an error for a request that conflicts with the current state.
    pub fn conflict(message: impl ToString) -> Self {
        Self { status: StatusCode::CONFLICT, message: message.to_string() }
    }
}

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        let status = if error.is::<HintedError>() {
            StatusCode::CONFLICT
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Self { status, message: format!("{error:#}") }
    }
}

/// Stores the error in the response extensions; the `require_token` middleware renders it.
impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}
