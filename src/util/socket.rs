//! The client side of a Unix socket that carries one request and one response per connection.

use std::io::{self, Write as _};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Sends `request` and returns the response. `timeout` applies to each read and each write.
pub fn send_request(socket_path: &Path, request: &[u8], timeout: Duration) -> io::Result<String> {
    let mut stream = UnixStream::connect(socket_path)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    stream.write_all(request)?;
    stream.shutdown(Shutdown::Write)?;
    io::read_to_string(stream)
}
