// Puts a program and its runtime in one file. Run: dotnet Bundle.dll NAME HOST DIRECTORY FILE...
using System;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

var (name, host, directory) = (args[0], args[1], args[2]);
HostWriter.CreateAppHost(host, name, name + ".dll");
var files = args.Skip(3).Append(name).Select(path => new FileSpec(Path.GetFullPath(path), Path.GetFileName(path)));
new Bundler(name, directory, targetOS: OSPlatform.Linux, targetFrameworkVersion: new Version(10, 0)).GenerateBundle(files.ToList());
