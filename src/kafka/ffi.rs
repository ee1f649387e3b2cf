//! The few librdkafka calls that `rdkafka` does not wrap, or wraps in a way that loses which partition
//! an error is about. All of the unsafe code for Kafka is here.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_admin_op_t::*;
use rdkafka::bindings::*;
use rdkafka::client::{Client, ClientContext};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, FutureProducer, Producer, ProducerContext};

use super::partition::Partition;
use crate::model::{Anchor, Header, Headers, Millis, Offset, Record};

const OK: rd_kafka_resp_err_t = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
/// What stands for a topic's id if the broker has none: the UUID of all zeros, in base64.
pub const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// A reference to one of a client's queues. It must be dropped before the client.
pub struct Queue(NonNull<rd_kafka_queue_t>);

// SAFETY: librdkafka's queues are thread-safe.
unsafe impl Send for Queue {}

impl Queue {
    /// Where a consumer's messages, errors and logs arrive.
    pub fn of_consumer<C: ClientContext>(client: &Client<C>) -> Option<Self> {
        // SAFETY: the client is alive, and the call returns a new reference or null.
        NonNull::new(unsafe { rd_kafka_queue_get_consumer(client.native_ptr()) }).map(Self)
    }

    /// Where a client's log lines arrive from now on, and nothing else.
    pub fn of_log<C: ClientContext>(client: &Client<C>) -> Option<Self> {
        // SAFETY: the client is alive, and takes a reference of its own to the new queue.
        unsafe {
            let queue = Self(NonNull::new(rd_kafka_queue_new(client.native_ptr()))?);
            (rd_kafka_set_log_queue(client.native_ptr(), queue.0.as_ptr()) == OK).then_some(queue)
        }
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue is alive.
        unsafe { rd_kafka_queue_length(self.0.as_ptr()) == 0 }
    }

    pub fn poll(&self, timeout: Duration) -> Option<Event<'_>> {
        // SAFETY: the queue is alive, and the caller owns the event that is returned.
        let event = unsafe { rd_kafka_queue_poll(self.0.as_ptr(), timeout.as_millis() as i32) };
        NonNull::new(event).map(|event| Event(event, PhantomData))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this reference is released once.
        unsafe { rd_kafka_queue_destroy(self.0.as_ptr()) }
    }
}

pub struct Event<'q>(NonNull<rd_kafka_event_t>, PhantomData<&'q Queue>);

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is owned, and everything read from it borrows it.
        unsafe { rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}

/// An error as librdkafka reports it. Reaching the end of a partition counts as one.
pub struct ErrorEvent {
    pub code: RDKafkaErrorCode,
    pub text: String,
    /// `None` if the error is not about one partition.
    pub place: Option<Place>,
}

pub struct Place {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
}

impl Event<'_> {
    /// The message of a fetch event. A second call returns `None`.
    pub fn message(&mut self) -> Option<Message<'_>> {
        // SAFETY: null for other kinds of event; otherwise the message lives as long as the event.
        unsafe { rd_kafka_event_message_next(self.0.as_ptr()).as_ref() }.map(Message)
    }

    pub fn error(&self) -> Option<ErrorEvent> {
        let event = self.0.as_ptr();
        // SAFETY: the event is alive. Its partition is a copy for the caller, destroyed after use.
        unsafe {
            let code = RDKafkaErrorCode::from(rd_kafka_event_error(event));
            if code == RDKafkaErrorCode::NoError {
                return None;
            }
            let copy = rd_kafka_event_topic_partition(event);
            let place = copy.as_ref().map(|place| Place {
                topic: text(place.topic).into(),
                partition: place.partition,
                offset: Offset(place.offset),
            });
            if !copy.is_null() {
                rd_kafka_topic_partition_destroy(copy);
            }
            Some(ErrorEvent { code, text: text(rd_kafka_event_error_string(event)).into(), place })
        }
    }

    pub fn log_line(&self) -> Option<&str> {
        let mut facility = ptr::null();
        let mut line = ptr::null();
        let mut level = 0;
        // SAFETY: on success the line points into the event.
        unsafe {
            let is_log = rd_kafka_event_log(self.0.as_ptr(), &mut facility, &mut line, &mut level) == 0;
            if is_log { Some(text(line)) } else { None }
        }
    }
}

pub struct Message<'e>(&'e rd_kafka_message_t);

impl Message<'_> {
    pub fn topic(&self) -> &str {
        // SAFETY: a fetched message holds a reference to its topic.
        unsafe { text(rd_kafka_topic_name(self.0.rkt)) }
    }

    /// `None` if the broker has no leader epochs.
    pub fn anchor(&self) -> Option<Anchor> {
        // SAFETY: the message is alive.
        let leader_epoch = unsafe { rd_kafka_message_leader_epoch(self.0) };
        (leader_epoch >= 0).then_some(Anchor { offset: Offset(self.0.offset), leader_epoch })
    }

    pub fn record(&self) -> Record<'_> {
        // SAFETY: key and payload are null, or valid for their lengths while the message lives.
        unsafe {
            Record {
                partition: self.0.partition,
                offset: Offset(self.0.offset),
                timestamp_ms: Some(rd_kafka_message_timestamp(self.0, ptr::null_mut()).max(0)),
                key: slice(self.0.key.cast_const().cast(), self.0.key_len),
                value: slice(self.0.payload.cast_const().cast(), self.0.len),
                headers: self,
            }
        }
    }
}

impl Headers for Message<'_> {
    fn last(&self, name: &CStr) -> Option<&[u8]> {
        let mut headers = ptr::null_mut();
        let mut value = ptr::null();
        let mut size = 0;
        // SAFETY: the headers belong to the message, and each pointer is read only after success.
        unsafe {
            let found = rd_kafka_message_headers(self.0, &mut headers) == OK
                && rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size) == OK;
            if found { slice(value.cast(), size) } else { None }
        }
    }

    fn all(&self) -> Vec<Header> {
        let mut all = Vec::new();
        let mut headers = ptr::null_mut();
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut size = 0;
        // SAFETY: the headers belong to the message, and each pointer is read only after success.
        unsafe {
            let has_headers = rd_kafka_message_headers(self.0, &mut headers) == OK;
            while has_headers
                && rd_kafka_header_get_all(headers, all.len(), &mut name, &mut value, &mut size) == OK
            {
                all.push((
                    CStr::from_ptr(name).to_string_lossy().into(),
                    slice(value.cast(), size).map(Vec::from),
                ));
            }
        }
        all
    }
}

/// # Safety
/// `pointer` is null, or a C string that outlives `'a`.
unsafe fn text<'a>(pointer: *const c_char) -> &'a str {
    // SAFETY: as the caller promises.
    if pointer.is_null() { "" } else { unsafe { CStr::from_ptr(pointer) }.to_str().unwrap_or_default() }
}

/// # Safety
/// `pointer` is null, or valid for `length` items that outlive `'a`.
unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    if pointer.is_null() {
        return None;
    }
    // SAFETY: as the caller promises.
    Some(unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// Gives every offset in a list this leader epoch.
pub fn set_leader_epoch(list: &mut TopicPartitionList, leader_epoch: i32) {
    // SAFETY: the list is alive and not shared, and has `cnt` elements.
    unsafe {
        let list = &*list.ptr();
        for at in 0..list.cnt as usize {
            rd_kafka_topic_partition_set_leader_epoch(list.elems.add(at), leader_epoch);
        }
    }
}

/// An admin request that has been sent, and whose reply is still to be read.
struct Request {
    queue: Queue,
    deadline: Instant,
}

impl Request {
    /// Waits for the reply and hands it to `read`, which must keep no pointer into it.
    fn reply<T>(self, read: impl FnOnce(*mut rd_kafka_event_t) -> T) -> Result<T, String> {
        let reply =
            self.queue.poll(self.deadline.saturating_duration_since(Instant::now())).ok_or("no reply")?;
        match reply.error() {
            Some(error) => Err(error.text),
            None => Ok(read(reply.0.as_ptr())),
        }
    }
}

fn request<C: ClientContext>(
    client: &Client<C>,
    operation: rd_kafka_admin_op_t,
    timeout: Duration,
    send: impl FnOnce(*mut rd_kafka_t, *mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
) -> Result<Request, String> {
    let handle = client.native_ptr();
    // SAFETY: the client is alive. A request copies its options, so they can go once it is sent.
    let queue = unsafe {
        let queue = Queue(NonNull::new(rd_kafka_queue_new(handle)).ok_or("no queue")?);
        let options =
            NonNull::new(rd_kafka_AdminOptions_new(handle, operation)).ok_or("no options")?.as_ptr();
        let mut reason = [0; 128];
        rd_kafka_AdminOptions_set_request_timeout(
            options,
            timeout.as_millis() as i32,
            reason.as_mut_ptr(),
            reason.len(),
        );
        send(handle, options, queue.0.as_ptr());
        rd_kafka_AdminOptions_destroy(options);
        queue
    };
    Ok(Request { queue, deadline: Instant::now() + timeout + Duration::from_secs(1) })
}

/// Each partition's offset for the timestamp given in its list. Partitions that failed are left out, and it
/// is an error only if every list failed.
///
/// Each list is a request. All are sent before any reply is awaited, so that their timeouts do not add up.
pub fn list_offsets<C: ClientContext>(
    client: &Client<C>,
    lists: &[TopicPartitionList],
    committed_only: bool,
    timeout: Duration,
) -> Result<HashMap<Partition, Offset>, String> {
    use rd_kafka_IsolationLevel_t::*;
    let isolation = if committed_only {
        RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED
    } else {
        RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED
    };
    let mut requests = Vec::new();
    for list in lists {
        // SAFETY: the list is copied, and setting a valid isolation level returns no error to free.
        let send = |handle, options, queue| unsafe {
            rd_kafka_AdminOptions_set_isolation_level(options, isolation);
            rd_kafka_ListOffsets(handle, list.ptr(), options, queue);
        };
        requests.push(request(client, RD_KAFKA_ADMIN_OP_LISTOFFSETS, timeout, send)?);
    }
    let mut offsets = HashMap::new();
    let mut failures = Vec::new();
    for request in requests {
        // SAFETY: the reply is to ListOffsets, and all that is kept is copied.
        let result = request.reply(|reply| unsafe {
            let mut count = 0;
            let infos =
                rd_kafka_ListOffsets_result_infos(rd_kafka_event_ListOffsets_result(reply), &mut count);
            for info in slice(infos, count).unwrap_or_default() {
                let place = &*rd_kafka_ListOffsetsResultInfo_topic_partition(*info);
                if RDKafkaErrorCode::from(place.err) == RDKafkaErrorCode::NoError {
                    offsets.insert((text(place.topic).into(), place.partition), Offset(place.offset));
                }
            }
        });
        if let Err(failure) = result {
            tracing::debug!("a request for offsets failed: {failure}");
            failures.push(failure);
        }
    }
    match failures.first() {
        Some(failure) if failures.len() == lists.len() => Err(failure.clone()),
        _ => Ok(offsets),
    }
}

pub enum GroupState {
    /// The group has no members.
    Empty,
    /// The group has members, or the broker does not say.
    Active,
    /// There is no such group that this user may see.
    NotListed,
}

pub fn group_state<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    timeout: Duration,
) -> Result<GroupState, String> {
    // SAFETY: all three are alive for the call.
    let send =
        |handle, options: *mut _, queue| unsafe { rd_kafka_ListConsumerGroups(handle, options, queue) };
    // SAFETY: the reply is to ListConsumerGroups, and nothing of it is kept.
    request(client, RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS, timeout, send)?.reply(|reply| unsafe {
        let result = rd_kafka_event_ListConsumerGroups_result(reply);
        let mut count = 0;
        let mut failures = 0;
        rd_kafka_ListConsumerGroups_result_errors(result, &mut failures);
        let groups = rd_kafka_ListConsumerGroups_result_valid(result, &mut count);
        let mut groups = slice(groups, count).unwrap_or_default().iter();
        let found = groups.find(|listed| text(rd_kafka_ConsumerGroupListing_group_id(**listed)) == group);
        match found.map(|listed| rd_kafka_ConsumerGroupListing_state(*listed)) {
            Some(rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY) => {
                Ok(GroupState::Empty)
            }
            Some(_) => Ok(GroupState::Active),
            None if failures > 0 => Err("a broker did not list its groups".to_owned()),
            None => Ok(GroupState::NotListed),
        }
    })?
}

/// The id of each topic that exists, by name. It is empty if the broker has no ids.
pub fn topic_ids<C: ClientContext>(
    client: &Client<C>,
    topics: &[&str],
    timeout: Duration,
) -> Result<HashMap<String, String>, String> {
    let names: Vec<CString> = topics.iter().filter_map(|topic| CString::new(*topic).ok()).collect();
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the names outlive the call, which copies the collection.
    let send = |handle, options: *mut _, queue| unsafe {
        let collection = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        rd_kafka_DescribeTopics(handle, collection, options, queue);
        rd_kafka_TopicCollection_destroy(collection);
    };
    // SAFETY: the reply is to DescribeTopics, and all that is kept is copied.
    request(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout, send)?.reply(|reply| unsafe {
        let mut count = 0;
        let topics =
            rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(reply), &mut count);
        let mut ids = HashMap::new();
        for &topic in slice(topics, count).unwrap_or_default() {
            if rd_kafka_TopicDescription_error(topic).is_null() {
                let name = text(rd_kafka_TopicDescription_name(topic));
                let id = text(rd_kafka_Uuid_base64str(rd_kafka_TopicDescription_topic_id(topic)));
                ids.insert(name.to_owned(), if id == NO_ID { String::new() } else { id.to_owned() });
            }
        }
        ids
    })
}

/// What a client signs in with under SASL OAUTHBEARER.
pub struct Token {
    pub value: String,
    pub expires_ms: Millis,
    pub extensions: Vec<(String, String)>,
}

/// Any kind of client.
pub trait Native: Send + Sync {
    /// It is used for each sign-in from now on. The error says why it is refused.
    fn set_token(&self, token: &Token) -> Result<(), String>;
}

impl<C: ConsumerContext> Native for BaseConsumer<C> {
    fn set_token(&self, token: &Token) -> Result<(), String> {
        set_token(self.client(), token)
    }
}

impl<C: ProducerContext> Native for BaseProducer<C> {
    fn set_token(&self, token: &Token) -> Result<(), String> {
        set_token(self.client(), token)
    }
}

impl<C: ClientContext> Native for FutureProducer<C> {
    fn set_token(&self, token: &Token) -> Result<(), String> {
        set_token(self.client(), token)
    }
}

impl<C: ClientContext> Native for AdminClient<C> {
    fn set_token(&self, token: &Token) -> Result<(), String> {
        set_token(self.inner(), token)
    }
}

fn set_token<C: ClientContext>(client: &Client<C>, token: &Token) -> Result<(), String> {
    let c_text = |text: &String| CString::new(text.as_str()).map_err(|_| "it holds a NUL");
    let value = c_text(&token.value)?;
    let extensions = token.extensions.iter().flat_map(|(name, value)| [name, value]);
    let extensions: Vec<CString> = extensions.map(c_text).collect::<Result<_, _>>()?;
    let mut pointers: Vec<*const c_char> = extensions.iter().map(|text| text.as_ptr()).collect();
    let mut reason = [0; 256];
    // SAFETY: the client and all the texts outlive the call, which copies them. The reason ends with a NUL.
    unsafe {
        let code = rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.expires_ms,
            c"freshet".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr(),
            reason.len(),
        );
        if code == OK { Ok(()) } else { Err(text(reason.as_ptr()).to_owned()) }
    }
}

/// Makes a broker the controller of the mock cluster that `client` owns, if it owns one.
pub fn set_mock_controller<C: ClientContext>(client: &Client<C>, broker: i32) {
    // SAFETY: the client is alive, and its mock cluster is null or lives as long as it does.
    unsafe {
        let cluster = rd_kafka_handle_mock_cluster(client.native_ptr());
        if !cluster.is_null() {
            rd_kafka_mock_set_controller_id(cluster, broker);
        }
    }
}
