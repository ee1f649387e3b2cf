//! A server on loopback that stands in for a service which only has to answer.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

/// `answer` gets a request's lines and its body, and gives the status and the body of the reply.
pub fn serve(
    listener: TcpListener,
    mut answer: impl FnMut(&[String], &[u8]) -> (u16, String) + Send + 'static,
) {
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<String> =
                (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            if reader.read_exact(&mut body).is_ok() {
                let (status, reply) = answer(&head, &body);
                let _ = write!(&stream, "HTTP/1.0 {status} So\r\n\r\n{reply}");
            }
        }
    });
}
