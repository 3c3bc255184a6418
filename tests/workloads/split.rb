# Known answer: main -> outer -> {heavy 75%, light 25%}. Run: ruby split.rb SECONDS

def heavy(x, left)
  x = (x * 31 + 7) & 0xFFFFF while (left -= 1) > 0
  x
end

def light(x, left)
  x = (x * 31 + 7) & 0xFFFFF while (left -= 1) > 0
  x
end

# Rounds of one length could keep step with the sampler.
def outer(x, n = rand(10_000..90_000)) = light(heavy(x, 3 * n), n)

def main(seconds)
  stop = Time.now + seconds
  x = 1
  x = outer(x) while Time.now < stop
end

main(ARGV[0].to_f)
