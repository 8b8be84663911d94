//! Peers of other wire versions, played by mocks that follow `docs/wire-handshake.md`.

use crate::kit::*;
use plait::ErrorKind;
use plait::info::WIRE_VERSION;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const REFUSE: u8 = 7;
const TO_LISTENER: &[u8] = &[1, 0, 0, 0, 0, 0, 0, 0, 0];

fn write(mut to: &TcpStream, versions: [u16; 2], kind: u8, fields: &[u8]) {
    let [oldest, newest] = versions.map(u16::to_le_bytes);
    let len = (9 + fields.len() as u32).to_le_bytes();
    let parts = [&b"\x89plait\r\n"[..], &oldest, &newest, &len, &[kind], &[0; 8], fields];
    to.write_all(&parts.concat()).unwrap();
}

/// The sender's newest version, the kind and the fields.
fn read(mut from: &TcpStream) -> (u16, u8, Vec<u8>) {
    from.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut prefix = [0; 16];
    from.read_exact(&mut prefix).unwrap();
    let mut rest = vec![0; u32::from_le_bytes(prefix[12..].try_into().unwrap()) as usize];
    from.read_exact(&mut rest).unwrap();
    (u16::from_le_bytes([prefix[10], prefix[11]]), rest[0], rest.split_off(9))
}

#[track_caller]
fn assert_names_the_versions(text: &str) {
    let numbers: Vec<_> = text.split(|it: char| !it.is_ascii_digit() && it != '.').collect();
    for version in [WIRE_VERSION, 41, 42] {
        assert!(text.contains("version") && numbers.contains(&&*version.to_string()), "{text}");
    }
}

#[test]
fn a_listener_agrees_on_a_version_or_names_both_and_serves_on() {
    let server = role("server", || {
        let mut party = Party::new();
        let contact = party.contact();
        let greet = |versions| {
            let stream = TcpStream::connect(&contact).unwrap();
            write(&stream, versions, HELLO, TO_LISTENER);
            read(&stream)
        };
        let (version, kind, _) = greet([WIRE_VERSION, 42]);
        assert_eq!((version, kind), (WIRE_VERSION, WELCOME));
        let (version, kind, fields) = greet([41, 42]);
        assert_eq!((version, kind), (WIRE_VERSION, REFUSE));
        assert_names_the_versions(&String::from_utf8_lossy(&fields[3..]));

        let client = role("client", Party::answerer).start();
        client.say(contact);
        let endpoint = party.admit();
        party.converse(endpoint);
        party.see_off(endpoint, client);
    });
    server.run();
}

#[test]
fn a_client_that_shares_no_version_with_its_server_names_both() {
    let client = role("client", || {
        let (mut party, mock) = (Party::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let endpoint = party.connect(mock.local_addr().unwrap()).unwrap();
        thread::spawn(move || {
            let (stream, _) = mock.accept().unwrap();
            assert_eq!(read(&stream).1, HELLO);
            write(&stream, [41, 42], 0xee, b"in a form that only those versions know");
        });
        let why = party.complete(|it| it.tag_send(endpoint, 0, "hello")).ok().unwrap_err();
        assert_eq!(why.kind(), ErrorKind::Protocol, "{why}");
        assert_names_the_versions(&why.to_string());
    });
    client.run();
}
