//! A real schema registry, Apicurio, and a gate in front of it that adds TLS, a password and outages.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;

use super::process::Process;
use super::{env, free_port, wait_until};

/// Where Apicurio serves Confluent's API.
const API: &str = "/apis/ccompat/v6";
pub const USER_INFO: &str = "reader:pass-word";

pub struct Registry {
    pub url: String,
    port: u16,
    _process: Process,
}

pub struct Gate {
    pub url: String,
    pub is_down: Arc<AtomicBool>,
}

impl Registry {
    pub fn start() -> Self {
        let port = free_port();
        let mut command = Command::new("java");
        command.args(["-Xmx400m", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"]);
        command.arg(format!("-Dquarkus.http.port={port}")).args(["-jar", &env("FRESHET_TEST_REGISTRY")]);
        let registry =
            Self { url: format!("http://127.0.0.1:{port}{API}"), port, _process: Process::spawn(command) };
        wait_until("the registry", || {
            reqwest::blocking::get(format!("{}/subjects", registry.url))
                .is_ok_and(|reply| reply.status() == 200)
        });
        registry
    }

    /// Where it serves its own API.
    pub fn own_url(&self) -> String {
        format!("http://127.0.0.1:{}/apis/registry/v2", self.port)
    }

    /// Enters a schema through Confluent's API, and returns its id.
    pub fn register(&self, kind: &str, schema: &str) -> u32 {
        let url = format!("{}/subjects/s{:x}/versions", self.url, fastrand::u32(..));
        let request = reqwest::blocking::Client::new().post(url).header("content-type", "application/json");
        let reply =
            request.body(serde_json::json!({"schemaType": kind, "schema": schema}).to_string()).send();
        let reply: serde_json::Value = serde_json::from_str(&reply.unwrap().text().unwrap()).unwrap();
        reply["id"].as_u64().unwrap_or_else(|| panic!("{reply}")) as u32
    }

    pub fn behind_gate(&self, certificate: &str, key: &str) -> Gate {
        let certificate = std::fs::read(certificate).unwrap();
        let key = std::fs::read(key).unwrap();
        let tls = native_tls::TlsAcceptor::new(native_tls::Identity::from_pkcs8(&certificate, &key).unwrap())
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let gate =
            Gate { url: format!("https://{}{API}", listener.local_addr().unwrap()), is_down: Arc::default() };
        let port = self.port;
        let is_down = gate.is_down.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten().filter_map(|stream| tls.accept(stream).ok()) {
                let _ = relay(&mut client, port, is_down.load(Ordering::Relaxed))
                    .and_then(|()| client.shutdown());
            }
        });
        gate
    }
}

fn relay(client: &mut (impl Read + Write), port: u16, is_down: bool) -> std::io::Result<()> {
    let lines = BufReader::new(&mut *client).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let password = format!("authorization: Basic {}", base64::prelude::BASE64_STANDARD.encode(USER_INFO));
    if is_down || !head.contains(&password) {
        let status = if is_down { 503 } else { 401 };
        return write!(client, "HTTP/1.0 {status} No\r\ncontent-length: 0\r\n\r\n");
    }
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    write!(server, "{}\r\nconnection: close\r\n\r\n", head.join("\r\n"))?;
    std::io::copy(&mut server, client).map(drop)
}
