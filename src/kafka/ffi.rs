//! The few librdkafka calls that `rdkafka` does not wrap, or wraps with the partition left out.

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::rd_kafka_admin_op_t::*;
use rdkafka::bindings::*;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::RDKafkaErrorCode;

use super::Partition;
use crate::model::{Header, Headers, Record};

const OK: rd_kafka_resp_err_t = rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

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

pub struct Complaint {
    pub code: RDKafkaErrorCode,
    pub text: String,
    /// The partition and offset that it is about.
    pub place: Option<(Partition, i64)>,
}

impl Event<'_> {
    /// Gives a fetch event's message once.
    pub fn message(&mut self) -> Option<Message<'_>> {
        // SAFETY: null for other kinds of event; otherwise the message lives as long as the event.
        unsafe { rd_kafka_event_message_next(self.0.as_ptr()).as_ref() }.map(Message)
    }

    pub fn complaint(&self) -> Option<Complaint> {
        let event = self.0.as_ptr();
        // SAFETY: the event is alive. Its partition is a copy for the caller, destroyed after use.
        unsafe {
            let code = RDKafkaErrorCode::from(rd_kafka_event_error(event));
            if code == RDKafkaErrorCode::NoError {
                return None;
            }
            let copy = rd_kafka_event_topic_partition(event);
            let place =
                copy.as_ref().map(|place| ((text(place.topic).into(), place.partition), place.offset));
            if !copy.is_null() {
                rd_kafka_topic_partition_destroy(copy);
            }
            Some(Complaint { code, text: text(rd_kafka_event_error_string(event)).into(), place })
        }
    }

    pub fn log_line(&self) -> Option<&str> {
        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
        // SAFETY: on success the line points into the event.
        unsafe {
            (rd_kafka_event_log(self.0.as_ptr(), &mut facility, &mut line, &mut level) == 0)
                .then(|| text(line))
        }
    }
}

pub struct Message<'e>(&'e rd_kafka_message_t);

impl Message<'_> {
    pub fn topic(&self) -> &str {
        // SAFETY: a fetched message holds a reference to its topic.
        unsafe { text(rd_kafka_topic_name(self.0.rkt)) }
    }

    pub fn record(&self) -> Record<'_> {
        // SAFETY: key and payload are null, or valid for their lengths while the message lives.
        unsafe {
            Record {
                partition: self.0.partition,
                offset: self.0.offset,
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
        let (mut headers, mut value, mut size) = (ptr::null_mut(), ptr::null(), 0);
        // SAFETY: the headers belong to the message, and each pointer is read only after success.
        unsafe {
            let found = rd_kafka_message_headers(self.0, &mut headers) == OK
                && rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size) == OK;
            if found { slice(value.cast(), size) } else { None }
        }
    }

    fn all(&self) -> Vec<Header> {
        let (mut headers, mut all) = (ptr::null_mut(), Vec::new());
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: as above.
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
    // SAFETY: as the caller promises.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// Sends an admin request and hands its reply to `read`, which must keep no pointer into it.
fn request<C: ClientContext, T>(
    client: &Client<C>,
    operation: rd_kafka_admin_op_t,
    timeout: Duration,
    send: impl FnOnce(*mut rd_kafka_t, *mut rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    read: impl FnOnce(*mut rd_kafka_event_t) -> T,
) -> Result<T, String> {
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
    let reply = queue.poll(timeout + Duration::from_secs(1)).ok_or("no reply")?;
    reply.complaint().map_or_else(|| Ok(read(reply.0.as_ptr())), |complaint| Err(complaint.text))
}

/// Each partition's offset for the timestamp given in `list`. Those that failed are left out.
pub fn list_offsets<C: ClientContext>(
    client: &Client<C>,
    list: &TopicPartitionList,
    committed_only: bool,
    timeout: Duration,
) -> Result<Vec<(Partition, i64)>, String> {
    use rd_kafka_IsolationLevel_t::*;
    let isolation = if committed_only {
        RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED
    } else {
        RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED
    };
    // SAFETY: the list is copied, and setting a valid isolation level returns no error to free.
    let send = |handle, options, queue| unsafe {
        rd_kafka_AdminOptions_set_isolation_level(options, isolation);
        rd_kafka_ListOffsets(handle, list.ptr(), options, queue);
    };
    // SAFETY: the reply is to ListOffsets, and all that is kept is copied.
    request(client, RD_KAFKA_ADMIN_OP_LISTOFFSETS, timeout, send, |reply| unsafe {
        let mut count = 0;
        let infos = rd_kafka_ListOffsets_result_infos(rd_kafka_event_ListOffsets_result(reply), &mut count);
        let places = slice(infos, count)
            .unwrap_or_default()
            .iter()
            .map(|info| &*rd_kafka_ListOffsetsResultInfo_topic_partition(*info));
        let answered = places.filter(|place| RDKafkaErrorCode::from(place.err) == RDKafkaErrorCode::NoError);
        answered.map(|place| ((text(place.topic).into(), place.partition), place.offset)).collect()
    })
}

/// Whether a consumer group is known to have no members. `None` if there is none that this user may see.
pub fn is_group_empty<C: ClientContext>(
    client: &Client<C>,
    group: &str,
    timeout: Duration,
) -> Result<Option<bool>, String> {
    // SAFETY: all three are alive for the call.
    let send =
        |handle, options: *mut _, queue| unsafe { rd_kafka_ListConsumerGroups(handle, options, queue) };
    // SAFETY: the reply is to ListConsumerGroups, and nothing of it is kept.
    request(client, RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS, timeout, send, |reply| unsafe {
        let (result, mut count, mut failures) = (rd_kafka_event_ListConsumerGroups_result(reply), 0, 0);
        rd_kafka_ListConsumerGroups_result_errors(result, &mut failures);
        let groups = rd_kafka_ListConsumerGroups_result_valid(result, &mut count);
        let mut groups = slice(groups, count).unwrap_or_default().iter();
        match groups.find(|listed| text(rd_kafka_ConsumerGroupListing_group_id(**listed)) == group) {
            None if failures > 0 => Err("a broker did not list its groups".to_owned()),
            found => Ok(found.map(|listed| {
                rd_kafka_ConsumerGroupListing_state(*listed)
                    == rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY
            })),
        }
    })?
}

/// The id of each topic that exists, which is empty if the broker has no ids.
pub fn topic_ids<C: ClientContext>(
    client: &Client<C>,
    topics: &[&str],
    timeout: Duration,
) -> Result<Vec<(String, String)>, String> {
    const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";
    let names: Vec<CString> = topics.iter().filter_map(|topic| CString::new(*topic).ok()).collect();
    let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the names outlive the call, which copies the collection.
    let send = |handle, options: *mut _, queue| unsafe {
        let collection = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        rd_kafka_DescribeTopics(handle, collection, options, queue);
        rd_kafka_TopicCollection_destroy(collection);
    };
    // SAFETY: the reply is to DescribeTopics, and all that is kept is copied.
    request(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, timeout, send, |reply| unsafe {
        let mut count = 0;
        let topics =
            rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(reply), &mut count);
        let found = slice(topics, count)
            .unwrap_or_default()
            .iter()
            .filter(|topic| rd_kafka_TopicDescription_error(**topic).is_null());
        let ids = found.map(|topic| {
            (
                text(rd_kafka_TopicDescription_name(*topic)),
                text(rd_kafka_Uuid_base64str(rd_kafka_TopicDescription_topic_id(*topic))),
            )
        });
        ids.map(|(name, id)| (name.into(), if id == NO_ID { "" } else { id }.into())).collect()
    })
}
