<?php
// Runs each kind of frame for a moment. With an argument, it sleeps instead.
namespace Shop;

function spin() {
    for ($end = microtime(true) + 0.25; microtime(true) < $end;) {
        for ($i = 0, $x = 1; $i < 10000; $i++) $x = ($x * 31 + 7) & 0xFFFFF;
    }
}

trait Priced {
    public function price() { spin(); }
}

class Cart {
    use Priced;

    public static function résumé() { spin(); }

    public function each() {
        array_map(function ($item) {
            spin();
        }, [1]);
    }
}

function generator() {
    yield spin();
}

function delegates() { yield from delegates_again(); }
function delegates_again() { yield from steps(); }
function steps() {
    yield;
    yield spin();
}

function hashes() {
    $text = str_repeat('x', 1 << 20);
    for ($end = microtime(true) + 0.25; microtime(true) < $end;) hash('sha256', $text);
}

function reads() {
    $file = fopen('/dev/urandom', 'r');
    for ($end = microtime(true) + 0.25; microtime(true) < $end;) fread($file, 1 << 16);
}

function deep($levels) {
    $levels ? deep($levels - 1) : spin();
}

function in_fiber() { spin(); }

function warm_up() {
    for ($round = 0; $round < 4; $round++) spin();
}

function nap() { sleep(600); }

if ($argc > 1) nap();
warm_up();
(new Cart)->price();
Cart::résumé();
(new Cart)->each();
foreach (generator() as $_);
foreach (delegates() as $_);
hashes();
reads();
deep(600);
if (class_exists('Fiber')) (new \Fiber('Shop\in_fiber'))->start();
