//! A search index on a real server, as its readers see it, and a proxy that can come between Freshet and that server.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::{World, env, http, wait_for, wait_until};

/// By id.
pub type Documents = BTreeMap<String, Value>;

#[derive(Clone)]
pub struct Server {
    pub url: String,
    http: Client,
}

/// Its indexes are deleted when this is dropped.
pub struct Search {
    pub server: Server,
    pub name: String,
}

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// Without the first slash.
    pub path: String,
    pub headers: Vec<String>,
    pub body: String,
}

type Hook = Box<dyn FnMut(&Request) -> Option<(u16, String)> + Send>;

/// It takes one request at a time.
pub struct Proxy {
    pub url: String,
    hook: Arc<Mutex<Hook>>,
}

fn secure(name: &str) -> Option<String> {
    std::env::var(format!("FRESHET_TEST_SEARCH_{name}")).ok()
}

impl Server {
    pub fn shared() -> Self {
        Self::at(env("FRESHET_TEST_SEARCH"))
    }

    pub fn at(url: String) -> Self {
        let mut builder = Client::builder().timeout(std::time::Duration::from_secs(120));
        if let Some(path) = secure("CA") {
            builder = builder
                .tls_certs_only([reqwest::Certificate::from_pem(&std::fs::read(path).unwrap()).unwrap()]);
        }
        Self { url, http: builder.build().unwrap() }
    }

    /// The status is 502 if no answer comes.
    pub fn send(&self, method: &str, path: &str, body: impl Into<String>) -> (u16, String) {
        let mut request = self.http.request(method.parse().unwrap(), format!("{}/{path}", self.url));
        if let Some(user) = secure("USER") {
            request = request.basic_auth(user, secure("PASSWORD"));
        }
        let reply = request.header("content-type", "application/json").body(body.into()).send();
        reply.and_then(|reply| Ok((reply.status().as_u16(), reply.text()?))).unwrap_or((502, String::new()))
    }

    /// A null body is none.
    #[track_caller]
    pub fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) =
            self.send(method, path, if body.is_null() { String::new() } else { body.to_string() });
        assert!(status < 300, "{method} {path}: {status} {reply}");
        serde_json::from_str(&reply).unwrap()
    }

    pub fn forward(&self, request: &Request) -> (u16, String) {
        self.send(&request.method, &request.path, &request.body)
    }
}

impl Search {
    /// Gives a world a search index with these properties.
    pub fn describe(world: &mut World, server: &Server, properties: &str) -> Self {
        let search = Self { server: server.clone(), name: world.name.clone() };
        search.redescribe(world, properties);
        world.config = Some(world.dir.path().join("config"));
        world.set(format!("search.url={}", server.url));
        for (variable, property) in [("CA", "ssl.ca.location"), ("USER", "user"), ("PASSWORD", "password")] {
            world.properties.extend(secure(variable).map(|value| format!("search.{property}={value}")));
        }
        search
    }

    pub fn redescribe(&self, world: &World, properties: &str) {
        world.file(&format!("config/search/{}.properties", self.name), properties);
    }

    /// What a search finds now, with no refresh of the test's own. `None` if it fails.
    pub fn try_find(&self, query: &Value) -> Option<Documents> {
        let body = json!({"query": query, "size": 10_000}).to_string();
        let path = format!("{}/_search?allow_partial_search_results=false", self.name);
        let reply: Value = serde_json::from_str(&self.server.send("POST", &path, body).1).ok()?;
        let hits = reply["hits"]["hits"].as_array()?;
        Some(
            hits.iter()
                .map(|hit| (hit["_id"].as_str().unwrap().to_owned(), hit["_source"].clone()))
                .collect(),
        )
    }

    #[track_caller]
    pub fn ids(&self, query: Value) -> Vec<String> {
        self.try_find(&query).expect("the search has failed").into_keys().collect()
    }

    #[track_caller]
    pub fn documents(&self) -> Documents {
        self.try_find(&json!({"match_all": {}})).expect("the search has failed")
    }

    pub fn count(&self, query: Value) -> Option<u64> {
        let reply =
            self.server.send("POST", &format!("{}/_count", self.name), json!({"query": query}).to_string());
        serde_json::from_str::<Value>(&reply.1).ok()?["count"].as_u64()
    }

    #[track_caller]
    pub fn wait_for(&self, expected: impl Fn() -> Documents) {
        wait_until("the documents", || self.try_find(&json!({"match_all": {}})) == Some(expected()));
    }

    /// By each index that belongs to it, its aliases.
    pub fn indexes(&self) -> BTreeMap<String, Vec<String>> {
        let listing = self.server.ok("GET", &format!("freshet.{}.*/_alias", self.name), Value::Null);
        let aliases = |entry: &Value| entry["aliases"].as_object().unwrap().keys().cloned().collect();
        listing.as_object().unwrap().iter().map(|(index, entry)| (index.clone(), aliases(entry))).collect()
    }

    /// The index that readers get.
    #[track_caller]
    pub fn shown(&self) -> String {
        self.indexes().into_iter().find(|(_, aliases)| aliases.contains(&self.name)).unwrap().0
    }

    pub fn configure(&self, settings: Value) {
        self.server.ok("PUT", &format!("{}/_settings", self.name), settings);
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        let (_, listing) = self.server.send("GET", &format!("freshet.{}.*/_alias", self.name), "");
        for index in serde_json::from_str::<Documents>(&listing).unwrap_or_default().keys() {
            self.server.send("DELETE", index, "");
        }
    }
}

impl World {
    /// The only search index's part of `status --json`, once it passes a test.
    #[track_caller]
    pub fn wait_for_search(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            Some(self.status()["search"][0].clone()).filter(|search| !search.is_null() && holds(search))
        })
    }
}

impl Request {
    pub fn is_bulk(&self) -> bool {
        self.path.contains("_bulk")
    }
}

impl Proxy {
    /// Puts it in front of the server for all of a world's commands.
    pub fn before(server: &Server, world: &mut World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        world.set(format!("search.url={url}"));
        let hook: Arc<Mutex<Hook>> = Arc::new(Mutex::new(Box::new(|_| None)));
        let (server, own_hook) = (server.clone(), hook.clone());
        http::serve(listener, move |head, body| {
            let mut words = head.first().map_or("GET /", String::as_str).split(' ');
            let (method, path) = (words.next().unwrap().to_owned(), words.next().unwrap()[1..].to_owned());
            let request =
                Request { method, path, headers: head.to_vec(), body: String::from_utf8_lossy(body).into() };
            let answer = own_hook.lock()(&request);
            answer.unwrap_or_else(|| server.forward(&request))
        });
        Self { url, hook }
    }

    /// `hook` sees each request from now on, and may answer in the server's place.
    pub fn intercept(&self, hook: impl FnMut(&Request) -> Option<(u16, String)> + Send + 'static) {
        *self.hook.lock() = Box::new(hook);
    }

    pub fn let_through(&self) {
        self.intercept(|_| None);
    }
}
