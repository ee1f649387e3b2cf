use super::*;

fn starting_at(seconds: f64) -> ScanWindow {
    ScanWindow { ms: (seconds * 1000.0) as Millis, ..ScanWindow::new(0) }
}

/// The window in seconds, after a report each second from time 0.
fn after(seconds: f64, usages: &[f64], releases: u32) -> f64 {
    let mut window = starting_at(seconds);
    for (usage, second) in usages.iter().zip(0..) {
        window.report(*usage, releases, second * 1000);
    }
    window.ms as f64 / 1000.0
}

/// The cases of TiCDC's `scan_window_test.go`.
#[test]
fn ticdc_vectors() {
    for (usages, cases) in [
        (&[0.80][..], &[(40.0, 30.0)][..]),
        (&[0.60; 3], &[(40.0, 36.0)]),
        (&[0.95], &[(40.0, 20.0), (8.0, 5.0), (2.0, 2.0)]),
        (&[1.0], &[(40.0, 15.0), (20.0, 10.0), (5.0, 5.0)]),
        (&[1.0; 31], &[(5.0, 1.0)]),
        (&[0.15; 31], &[(40.0, 50.0), (80.0, 88.0)]),
        (&[0.0; 31], &[(150.0, 165.0)]),
    ] {
        for (from, to) in cases {
            assert_eq!(after(*from, usages, 0), *to, "{} from {from}", usages[0]);
        }
    }
    assert_eq!(after(40.0, &[0.5], 1), 40.0);
}

#[test]
fn a_release_relieves_the_score_and_odd_reports_do_no_harm() {
    assert_eq!(after(40.0, &[0.60; 9], 1), 40.0);
    assert_eq!([after(40.0, &[f64::NAN, -1.0], 0), after(40.0, &[7.0], 0)], [40.0, 15.0]);
}

#[test]
fn the_brake_is_monotonic_in_the_window() {
    for usages in [&[0.95][..], &[1.0], &[1.0; 11]] {
        assert!((10..3000).map(|tenths| after(f64::from(tenths) / 10.0, usages, 0)).is_sorted());
    }
}

/// TiCDC's window would stay at 15 seconds for as long as usage stayed there.
#[test]
fn one_peak_is_forgotten_within_a_minute() {
    assert_eq!(after(40.0, &[&[0.4, 1.0][..], &[0.4; 60]].concat(), 0), 40.0);
}

#[test]
fn each_crossing_of_the_band_counts_once() {
    let mut window = starting_at(40.0);
    let usages = [[0.1; 10], [0.4; 10], [0.6; 10]].concat();
    let crossings = usages
        .iter()
        .zip(0..)
        .filter(|(usage, second)| window.report(**usage, 0, second * 1000).crossed_band);
    assert_eq!(crossings.count(), 2);
}

#[test]
fn only_live_lanes_with_sound_timestamps_set_the_base() {
    let lane = |timestamps: &[Millis], is_live| {
        let mut lane = LaneTime::default();
        for ms in timestamps {
            lane.read(*ms, false, 1000);
        }
        lane.is_live = is_live;
        lane
    };
    let idle = lane(&[1], false);
    let undated = lane(&[3, 0, 0], true);
    let odd = lane(&[2, 9999, 500, 999], true);
    assert_eq!(base_ms([idle, undated, odd].into_iter()), Some(500));
    assert_eq!([base_ms([idle].into_iter()), base_ms([odd, lane(&[], true)].into_iter())], [None, Some(0)]);
    let mut ahead = lane(&[700], true);
    assert!(
        ahead.must_pause(Some(500), 100) && !ahead.must_pause(None, 100) && !odd.must_pause(Some(500), 0)
    );
    ahead.read(710, true, 1000);
    assert!(!ahead.must_pause(Some(500), 100));
    ahead.read(811, false, 1000);
    ahead.read(812, false, 1000);
    assert!(ahead.must_pause(Some(500), 100));
}
