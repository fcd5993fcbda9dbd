<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars that run Apache Pulsar's broker and its bookie. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>walpost.testbed</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>pulsar</artifactId>
  <packaging>pom</packaging>
  <properties>
    <pulsar.version>5.0.2</pulsar.version>
  </properties>
  <!-- Maven would mix the versions of these libraries' parts. These are the ones that pulsar-broker names. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>io.netty</groupId>
        <artifactId>netty-bom</artifactId>
        <version>4.2.22.Final</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
      <dependency>
        <groupId>com.fasterxml.jackson</groupId>
        <artifactId>jackson-bom</artifactId>
        <version>2.21.9</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>
  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
      <exclusions>
        <!-- Only stream storage needs it, and it depends on a jar that Maven Central lacks. -->
        <exclusion>
          <groupId>org.apache.bookkeeper</groupId>
          <artifactId>statelib</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
