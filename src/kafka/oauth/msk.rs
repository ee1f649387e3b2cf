//! A token for Amazon MSK: a request to connect, presigned with AWS's Signature Version 4.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use itertools::Itertools;
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::kafka::ffi::Token;
use crate::model::temporal::second_text;
use crate::model::{Error, Millis, Result};
use crate::threads::BlockingRuntime;

const REMEDY: &str =
    "Give Freshet AWS's credentials: in the AWS_* variables, or by its pod's, task's or instance's role";
const SIGNED_SECONDS: &str = "900";
/// A signature ends with its credentials, and those of a role are renewed only five minutes ahead.
const TRUSTED_MS: Millis = 300_000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Msk {
    region: String,
    credentials: AwsCredentialProvider,
    runtime: BlockingRuntime,
}

impl Msk {
    /// The credentials are looked for where they would be for S3. No bucket is ever contacted.
    pub fn new(region: &str) -> Result<Self> {
        let s3 = AmazonS3Builder::from_env().with_region(region).with_bucket_name("none").build();
        Ok(Self {
            region: region.to_owned(),
            credentials: s3.map_err(|error| Error::usage(error, REMEDY))?.credentials().clone(),
            runtime: BlockingRuntime::new()?,
        })
    }

    pub fn token(&self, now_ms: Millis) -> Result<Token> {
        // The library's error may quote a reply, and that a token.
        let credential = self.runtime.block_on(self.credentials.get_credential());
        let credential =
            credential.map_err(|_| Error::outage("there are no credentials for Amazon MSK", REMEDY))?;
        let url = presigned_url(&self.region, &credential, now_ms);
        Ok(Token {
            value: BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&User-Agent=freshet")),
            expires_ms: now_ms + TRUSTED_MS,
            extensions: Vec::new(),
        })
    }
}

fn presigned_url(region: &str, credential: &AwsCredential, now_ms: Millis) -> String {
    let digits: String = second_text(now_ms).chars().filter(char::is_ascii_digit).collect();
    let (day, clock) = digits.split_at(8);
    let time = format!("{day}T{clock}Z");
    let host = format!("kafka.{region}.amazonaws.com");
    let scope = [day, region, "kafka-cluster", "aws4_request"];
    let signer = format!("{}/{}", credential.key_id, scope.join("/"));
    // They are signed in the order of their names.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect")),
        ("X-Amz-Algorithm", Some("AWS4-HMAC-SHA256")),
        ("X-Amz-Credential", Some(&signer)),
        ("X-Amz-Date", Some(&time)),
        ("X-Amz-Expires", Some(SIGNED_SECONDS)),
        ("X-Amz-Security-Token", credential.token.as_deref()),
        ("X-Amz-SignedHeaders", Some("host")),
    ];
    let encode = |(name, value): (&str, Option<&str>)| {
        Some(format!("{name}={}", utf8_percent_encode(value?, RESERVED)))
    };
    let query = parameters.into_iter().filter_map(encode).join("&");
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hash(""));
    let signed = format!("AWS4-HMAC-SHA256\n{time}\n{}\n{}", scope.join("/"), hash(&request));
    // The key is derived through each part of the scope in turn, and then signs.
    let secret = format!("AWS4{}", credential.secret_key).into_bytes();
    let signature = scope.into_iter().chain([signed.as_str()]).fold(secret, |key, text| sign(&key, text));
    format!("https://{host}/?{query}&X-Amz-Signature={}", hex::encode(signature))
}

fn hash(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn sign(key: &[u8], text: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signatures are those that AWS's own aws-msk-iam-sasl-signer-python 1.0.2 gives for these inputs.
    #[test]
    fn a_request_is_signed_as_aws_signs_it() {
        for (token, signature) in [
            (None, "a9a7637c05ee79c944ef3dc10611bb8c8cfac6f178aa9570b97191cb2834b939"),
            (Some("a/b+c=="), "fb83fe285dcd974a94690b5c2bb960cf8aeaa4f4e4ebf7649b87a2d3c3ab6e18"),
        ] {
            let credential = AwsCredential {
                key_id: "EXAMPLE".into(),
                secret_key: "not/a+secret".into(),
                token: token.map(String::from),
            };
            let url = presigned_url("eu-west-1", &credential, 1_700_000_000_123);
            assert!(
                url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&")
            );
            assert_eq!(url.split_once("&X-Amz-Signature=").unwrap().1, signature);
        }
    }
}
